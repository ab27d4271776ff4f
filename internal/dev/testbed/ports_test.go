package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTwoProcessesNeverGetTheSameFreeAddr(t *testing.T) {
	const each, childVariable = 500, "TESTBED_PRINT_ADDRS"
	own := map[string]bool{}
	for range each {
		own[FreeAddr(t)] = true
	}
	require.Len(t, own, each)
	if os.Getenv(childVariable) != "" {
		for addr := range own {
			fmt.Println(addr)
		}
		return
	}

	child := exec.Command(os.Args[0], "-test.run", t.Name())
	child.Env = append(os.Environ(), childVariable+"=1")
	output, err := child.Output()
	require.NoError(t, err)
	require.Equal(t, each, strings.Count(string(output), "127.0.0.1:"))
	for addr := range strings.FieldsSeq(string(output)) {
		require.False(t, own[addr], addr)
	}
}
