package project

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../../.."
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

// directImports returns what a package's own files import. Ours are named by their folder, as "./rules".
func directImports(t *testing.T, dir string) (all []string) {
	for _, file := range sources(t, dir, parser.ImportsOnly) {
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			require.NoError(t, err)
			all = append(all, strings.Replace(imported, module, ".", 1))
		}
	}
	return all
}

// imports returns all that a package imports, itself or through our other packages.
func imports(t *testing.T, dir string) []string {
	seen := map[string]bool{}
	for queue := []string{dir}; len(queue) > 0; queue = queue[1:] {
		for _, imported := range directImports(t, queue[0]) {
			if isOurs(imported) && !seen[imported] {
				queue = append(queue, imported)
			}
			seen[imported] = true
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func isOurs(path string) bool { return strings.HasPrefix(path, "./") }

// within reports whether path is one of the packages, or lies below one.
func within(path string, packages ...string) bool {
	return slices.ContainsFunc(packages, func(p string) bool { return strings.HasPrefix(path+"/", p+"/") })
}

// groups lists the folders from the bottom up, with those that each may import beside itself.
var groups = []struct{ dir, imports string }{
	{"decode", ""},
	{"rules", "decode"},
	{"internal/wire", "decode"},
	{"internal/trust", ""},
	{"internal/text", "decode rules"},
	{"internal/capture", "decode rules wire"},
	{"proxy", "decode rules wire trust"},
	{"pcap", "decode rules wire capture"},
	{"internal/siem", "decode rules trust text"},
	{"internal/cluster", "trust text"},
	{"internal/results", "decode rules wire text capture pcap siem"},
	{"internal/config", "decode rules wire text proxy siem cluster"},
	{"internal/app", "decode rules wire text capture proxy pcap siem cluster results config"},
	{"cmd", "rules text capture pcap siem results config app"},
	{"internal/dev", "decode rules wire text capture cluster"},
}

// packagesIn returns the folders at and below dir that hold Go code other than tests.
func packagesIn(t *testing.T, dir string) (dirs []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(root), dir, func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") && !strings.Contains(name, "testdata") {
			dirs = append(dirs, path.Dir(name))
		}
		return err
	}))
	return slices.Compact(slices.Sorted(slices.Values(dirs)))
}

func TestImportsBetweenGroupsRunOneWay(t *testing.T) {
	below, grouped := map[string]string{}, 0
	for _, group := range groups {
		allowed := []string{"./" + group.dir}
		for name := range strings.FieldsSeq(group.imports) {
			require.Contains(t, below, name, "%s may import only what stands before it", group.dir)
			allowed = append(allowed, below[name])
		}
		for _, dir := range packagesIn(t, group.dir) {
			for _, imported := range directImports(t, dir) {
				assert.False(t, isOurs(imported) && !within(imported, allowed...), "%s imports %s", dir, imported)
			}
			grouped++
		}
		below[path.Base(group.dir)] = "./" + group.dir
	}
	assert.Len(t, packagesIn(t, "."), grouped, "a package is in no group")
}

// engineLayers lists the packages under rules/internal from the bottom up, with those that each may import.
var engineLayers = []struct{ name, imports string }{
	{"work", ""},
	{"budget", ""},
	{"counts", "budget"},
	{"grade", ""},
	{"packet", "work"},
	{"catalog", "packet"},
	{"policy", "packet catalog"},
	{"subs", "work budget packet"},
	{"ledger", "work budget packet subs"},
	{"originals", "work packet"},
	{"session", "budget packet ledger originals"},
	{"state", "work budget packet catalog policy subs"},
	{"delivery", "work budget grade packet catalog policy subs ledger session state"},
	{"view", "packet catalog subs state delivery"},
	{"checks", "work packet catalog subs state view"},
	{"join", "packet catalog policy ledger originals session state delivery"},
	{"repair", "budget packet catalog policy originals state delivery join"},
	{"health", "budget counts packet catalog policy ledger state delivery join"},
	{"lifecycle", "packet catalog policy state checks join health"},
}

func TestImportsInTheEngineRunOneWay(t *testing.T) {
	var below []string
	for _, layer := range engineLayers {
		allowed := strings.Fields(layer.imports)
		require.Subset(t, below, allowed, "%s may import only what stands before it", layer.name)
		for _, imported := range directImports(t, "rules/internal/"+layer.name) {
			if isOurs(imported) && imported != "./decode" {
				assert.Contains(t, allowed, strings.TrimPrefix(imported, "./rules/internal/"), "%s imports %s", layer.name, imported)
			}
		}
		below = append(below, layer.name)
	}
	assert.Len(t, packagesIn(t, "rules/internal"), len(below), "a package is in no layer")
	assert.Empty(t, directImports(t, "rules/internal/grade"), "grading is a pure function")
}

func TestNoBrokerClientOrTestCodeIsLinked(t *testing.T) {
	linked := imports(t, "cmd/mqttwarden")
	require.Contains(t, linked, "./decode")
	for _, path := range linked {
		assert.False(t, within(path, "github.com/mochi-mqtt", "github.com/eclipse", "github.com/chromedp", "github.com/stretchr",
			"pgregory.net", "go.uber.org/goleak", "testing", "./internal/dev", "C"),
			"mqttwarden links %s", path)
	}
}

func TestTheEngineHasNoIOGoroutineOrClock(t *testing.T) {
	for _, dir := range append(packagesIn(t, "rules"), "decode") {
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
