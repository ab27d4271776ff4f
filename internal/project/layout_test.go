package project

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/mqttwarden/mqttwarden"
)

// sources parses a package's files, for every system, without its tests.
func sources(t *testing.T, dir string, mode parser.Mode) map[string]*ast.File {
	paths, err := filepath.Glob(filepath.Join(root, dir, "*.go"))
	require.NoError(t, err)
	files := map[string]*ast.File{}
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			files[path], err = parser.ParseFile(token.NewFileSet(), path, nil, mode|parser.SkipObjectResolution)
			require.NoError(t, err)
		}
	}
	require.NotEmpty(t, files, dir)
	return files
}

// imports returns all that a package imports, itself or through our other packages. Ours are named
// by their folder, as "./rules".
func imports(t *testing.T, dir string) []string {
	seen := map[string]bool{}
	for queue := []string{dir}; len(queue) > 0; queue = queue[1:] {
		for _, file := range sources(t, queue[0], parser.ImportsOnly) {
			for _, spec := range file.Imports {
				path, err := strconv.Unquote(spec.Path.Value)
				require.NoError(t, err)
				path = strings.Replace(path, module, ".", 1)
				if isOurs(path) && !seen[path] {
					queue = append(queue, path)
				}
				seen[path] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func isOurs(path string) bool { return strings.HasPrefix(path, "./") }

// within reports whether path is one of the packages, or lies below one.
func within(path string, packages ...string) bool {
	return slices.ContainsFunc(packages, func(p string) bool { return strings.HasPrefix(path+"/", p+"/") })
}

func TestImportRules(t *testing.T) {
	transports := []string{"./decode", "./rules", "./internal/websocket", "./internal/proxyheader"}
	offline := slices.Concat(transports, []string{"./internal/capture", "./internal/dissect", "./internal/tlskeys"})
	for dir, allowed := range map[string][]string{"decode": nil, "rules": {"./decode"}, "proxy": transports, "pcap": offline} {
		for _, path := range imports(t, dir) {
			assert.False(t, isOurs(path) && !within(path, append(allowed, "./"+dir)...), "%s imports %s", dir, path)
		}
	}
}

func TestNoBrokerClientOrTestCodeIsLinked(t *testing.T) {
	linked := imports(t, "cmd/mqttwarden")
	require.Contains(t, linked, "./decode")
	for _, path := range linked {
		assert.False(t, within(path, "github.com/mochi-mqtt", "github.com/eclipse", "github.com/chromedp", "github.com/stretchr",
			"pgregory.net", "go.uber.org/goleak", "testing", "./internal/testbed", "./internal/transcript", "./internal/model", "C"),
			"mqttwarden links %s", path)
	}
}

func TestTheEngineHasNoIOGoroutineOrClock(t *testing.T) {
	for _, dir := range []string{"decode", "rules"} {
		for _, path := range imports(t, dir) {
			touchesTheWorld := within(path, "os", "io", "bufio", "net", "log", "syscall", "context", "golang.org/x/sys", "github.com/rs/zerolog")
			assert.False(t, touchesTheWorld && path != "net/netip", "%s imports %s", dir, path)
		}
		for path, file := range sources(t, dir, 0) {
			assert.Empty(t, sideEffects(file), path)
		}
	}
}

func sideEffects(file *ast.File) []string {
	banned := map[string][]string{
		"time": {"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker"},
		"fmt":  {"Print", "Printf", "Println"},
	}
	var found []string
	for node := range ast.Preorder(file) {
		switch n := node.(type) {
		case *ast.GoStmt:
			found = append(found, "go")
		case *ast.SelectorExpr:
			if pkg, ok := n.X.(*ast.Ident); ok && slices.Contains(banned[pkg.Name], n.Sel.Name) {
				found = append(found, pkg.Name+"."+n.Sel.Name)
			}
		}
	}
	return found
}

func TestSideEffectsAreNoticed(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() { go g(time.Now, time.Second, at.After) }", 0)
	require.NoError(t, err)
	assert.Equal(t, []string{"go", "time.Now"}, sideEffects(file))
}

func TestTopLevel(t *testing.T) {
	tracked, err := exec.Command("git", "-C", root, "ls-files").Output()
	if err != nil || len(tracked) == 0 {
		t.Skip("only git tells the project's files from a user's own")
	}
	for path := range strings.FieldsSeq(string(tracked)) {
		allowed := within(path, "decode", "rules", "proxy", "pcap", "cmd/mqttwarden", "internal", "docs", "go.mod", "go.sum", "Makefile", "README.md")
		assert.True(t, allowed || path[0] == '.', "%s does not belong at the top", path)
	}
}
