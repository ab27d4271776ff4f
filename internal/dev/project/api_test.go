package project

import (
	"flag"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var release = flag.Bool("release", false, "record today's exported API as that of the last release")

const releasedAPI = "testdata/api.txt"

// The API may grow, but every line of the last release must stay as it is.
func TestTheExportedAPIOfTheLastReleaseIsUnchanged(t *testing.T) {
	var today []string
	for _, dir := range []string{"decode", "rules", "proxy", "pcap"} {
		for _, file := range sources(t, dir, 0) {
			for _, line := range exported(file) {
				today = append(today, dir+": "+line+"\n")
			}
		}
	}
	today = slices.Compact(slices.Sorted(slices.Values(today)))
	if *release {
		require.NoError(t, os.WriteFile(releasedAPI, []byte(strings.Join(today, "")), 0o644))
	}
	released, err := os.ReadFile(releasedAPI)
	require.NoError(t, err)
	require.NotEmpty(t, released)
	for line := range strings.Lines(string(released)) {
		assert.True(t, slices.Contains(today, line), "gone or changed: %s", line)
	}
}

// exported has a line for each function, method, type, field, constant and variable.
func exported(file *ast.File) (lines []string) {
	for _, decl := range file.Decls {
		switch d := decl.(type) {
		case *ast.FuncDecl:
			receiver := ""
			if d.Recv != nil {
				receiver = types.ExprString(d.Recv.List[0].Type) + "."
			}
			if d.Name.IsExported() && (d.Recv == nil || ast.IsExported(strings.TrimPrefix(receiver, "*"))) {
				lines = append(lines, receiver+d.Name.Name+" "+typeText(d.Type))
			}
		case *ast.GenDecl:
			lines = append(lines, exportedSpecs(d)...)
		}
	}
	return lines
}

func exportedSpecs(d *ast.GenDecl) (lines []string) {
	var implied string
	for position, spec := range d.Specs {
		switch s := spec.(type) {
		case *ast.TypeSpec:
			if s.Name.IsExported() {
				lines = append(lines, exportedType(s)...)
			}
		case *ast.ValueSpec:
			if s.Type != nil || s.Values != nil {
				implied = ""
			}
			if s.Type != nil {
				implied = typeText(s.Type)
			}
			if d.Tok == token.CONST && s.Values != nil {
				implied += " = " + types.ExprString(s.Values[0])
			}
			for _, name := range s.Names {
				if name.IsExported() {
					lines = append(lines, fmt.Sprint(d.Tok, " ", name, " ", strings.ReplaceAll(implied, "iota", fmt.Sprint(position))))
				}
			}
		}
	}
	return lines
}

func exportedType(s *ast.TypeSpec) []string {
	fields, isStruct := s.Type.(*ast.StructType)
	if !isStruct {
		return []string{"type " + s.Name.Name + " " + typeText(s.Type)}
	}
	lines := []string{"type " + s.Name.Name + " struct"}
	for _, field := range fields.Fields.List {
		if embedded := typeText(field.Type); field.Names == nil && ast.IsExported(embedded[strings.LastIndexAny(embedded, ".*")+1:]) {
			lines = append(lines, s.Name.Name+" embeds "+embedded)
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, s.Name.Name+"."+name.Name+" "+typeText(field.Type))
			}
		}
	}
	return lines
}

// typeText leaves out the names of parameters and results, which no caller depends on.
func typeText(expr ast.Expr) string {
	for node := range ast.Preorder(expr) {
		if f, ok := node.(*ast.FuncType); ok {
			dropNames(f.Params)
			dropNames(f.Results)
		}
	}
	return types.ExprString(expr)
}

func dropNames(list *ast.FieldList) {
	if list == nil {
		return
	}
	var unnamed []*ast.Field
	for _, field := range list.List {
		unnamed = append(unnamed, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(1, len(field.Names)))...)
	}
	list.List = unnamed
}
