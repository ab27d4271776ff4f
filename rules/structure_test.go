package rules

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

// A size above this moves every connection into the allocator's next class, of 576 bytes.
func TestAConnectionTakes512Bytes(t *testing.T) {
	assert.LessOrEqual(t, int(unsafe.Sizeof(Conn{})), 512)
}

// The public types are converted to and from their namesakes below by value, or by a table.
func TestPublicConstantsEqualTheirNamesakes(t *testing.T) {
	assert.Equal(t,
		[]any{Client, Broker, Low, Medium, High, Critical, Monitor, Enforce, Strict, RepairMode, Off, Flag, Kill, Repair,
			AllowNone, AllowSameClientID, AllowAny, PayloadsMayRepeat, PayloadsUnique, MaxText},
		[]any{Side(packet.Client), Side(packet.Broker), Severity(catalog.Low), Severity(catalog.Medium), Severity(catalog.High), Severity(catalog.Critical),
			publicMode(policy.Monitor), publicMode(policy.Enforce), publicMode(policy.Strict), publicMode(policy.RepairMode),
			publicAction(policy.Off), publicAction(policy.Flag), publicAction(policy.Kill), publicAction(policy.Repair),
			Allow(policy.AllowNone), Allow(policy.AllowSameClientID), Allow(policy.AllowAny), Payloads(policy.PayloadsMayRepeat), Payloads(policy.PayloadsUnique), packet.MaxText})
}

// eachNode visits the syntax of the files that match a pattern, but for tests.
func eachNode(t *testing.T, pattern string, visit func(node ast.Node, at token.Position)) {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	files := token.NewFileSet()
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			visit(node, files.Position(node.Pos()))
		}
	}
}

// eachLiteral visits the fields of each literal of a type of package catalog.
func eachLiteral(t *testing.T, typeName string, visit func(fields map[string]ast.Expr, at token.Position)) {
	eachNode(t, "internal/*/*.go", func(node ast.Node, at token.Position) {
		literal, ok := node.(*ast.CompositeLit)
		if !ok {
			return
		}
		if name, ok := literal.Type.(*ast.SelectorExpr); ok && fmt.Sprint(name.X, name.Sel) == "catalog "+typeName {
			fields := map[string]ast.Expr{}
			for _, element := range literal.Elts {
				field := element.(*ast.KeyValueExpr)
				fields[fmt.Sprint(field.Key)] = field.Value
			}
			visit(fields, at)
		}
	})
}

func TestFlagsChangeOnlyInTransitions(t *testing.T) {
	for _, pattern := range []string{"internal/state/*.go", "internal/ledger/*.go"} {
		changes := 0
		eachNode(t, pattern, func(node ast.Node, at token.Position) {
			assignment, ok := node.(*ast.AssignStmt)
			if !ok {
				return
			}
			for _, target := range assignment.Lhs {
				if field, ok := target.(*ast.SelectorExpr); ok && slices.Contains([]string{"flags", "facts", "phase", "killReason", "usesStore", "ResentOutOfOrder", "HadDupWithoutOriginal"}, field.Sel.Name) {
					assert.Equal(t, "transitions.go", filepath.Base(at.Filename), "%s changes %s", at, field.Sel)
					changes++
				}
			}
		})
		assert.NotZero(t, changes, pattern)
	}
}

func TestEveryViolationGivesItsConfidence(t *testing.T) {
	found := 0
	eachLiteral(t, "Violation", func(fields map[string]ast.Expr, at token.Position) {
		assert.Contains(t, fields, "Confidence", "%s", at)
		found++
	})
	assert.NotZero(t, found)
}

func TestEveryDeclaredRuleIsListed(t *testing.T) {
	var declared, listed []string
	eachLiteral(t, "Rule", func(fields map[string]ast.Expr, _ token.Position) {
		declared = append(declared, strings.Trim(fields["ID"].(*ast.BasicLit).Value, `"`))
	})
	for _, r := range All() {
		listed = append(listed, r.ID)
	}
	assert.ElementsMatch(t, declared, listed, "add the rule to its package's list")
}
