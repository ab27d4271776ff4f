//go:build mutate

package model

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// proofs names the functions whose conditions make a re-send certain.
var proofs = []string{"provedOnCleanConnection", "provableAfterReconnect", "MustBeResent"}

// TestEveryConditionIsNeeded builds the engine once for each condition, with that one always true.
func TestEveryConditionIsNeeded(t *testing.T) {
	path, err := filepath.Abs("../../../rules/internal/grade/grade.go")
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, 0)
	require.NoError(t, err)
	output, err := playWith(t, path, source)
	require.NoError(t, err, output)

	for _, name := range proofs {
		for _, condition := range conditions(returned(t, file, name)) {
			from, to := files.Position(condition.Pos()).Offset, files.Position(condition.End()).Offset
			t.Run(name+"/"+string(source[from:to]), func(t *testing.T) {
				output, err := playWith(t, path, slices.Concat(source[:from], []byte("true"), source[to:]))
				require.Error(t, err, "no transcript needs this condition: add one, or remove it")
				// The wait for an original relies on its being unacknowledged, and fails outright without that.
				require.Regexp(t, "unexpected resend-new-id certain|panic: runtime error", output)
			})
		}
	}
}

// returned finds the expression that a function of one statement returns.
func returned(t *testing.T, file *ast.File, name string) ast.Expr {
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok && function.Name.Name == name {
			require.Len(t, function.Body.List, 1)
			return function.Body.List[0].(*ast.ReturnStmt).Results[0]
		}
	}
	require.FailNow(t, "no such function", name)
	return nil
}

func conditions(expression ast.Expr) []ast.Expr {
	if both, ok := expression.(*ast.BinaryExpr); ok && both.Op == token.LAND {
		return append(conditions(both.X), conditions(both.Y)...)
	}
	return []ast.Expr{expression}
}

// playWith runs the transcripts with source in place of the file at path.
func playWith(t *testing.T, path string, source []byte) (string, error) {
	dir := t.TempDir()
	mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(map[string]any{"Replace": map[string]string{path: mutant}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(mutant, source, 0o600))
	require.NoError(t, os.WriteFile(overlay, mapping, 0o600))
	output, err := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "TestTranscripts", "../../../rules").CombinedOutput()
	return string(output), err
}
