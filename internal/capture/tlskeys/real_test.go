//go:build real && linux

package tlskeys

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func TestRealSuiteNumbersAgreeWithOpenSSL(t *testing.T) {
	modes := map[string]cipherMode{"AESGCM": modeGCM, "CHACHA20/POLY1305": modeChaCha, "AESCCM": modeCCM, "AESCCM8": modeCCM8, "AES": modeCBC}
	macSizes, checked := map[string]int{"Mac=SHA1": 20, "Mac=SHA256": 32, "Mac=SHA384": 48}, 0
	for line := range strings.Lines(testbed.Run(t, "openssl", "ciphers", "-V", "ALL:!aNULL:!SRP:@SECLEVEL=0")) {
		fields := strings.Fields(line)
		name, bits, _ := strings.Cut(strings.TrimPrefix(fields[6], "Enc="), "(")
		mode, supported := modes[name]
		if !supported {
			continue
		}
		id, err := strconv.ParseUint(strings.NewReplacer("0x", "", ",", "").Replace(fields[0]), 16, 16)
		require.NoError(t, err)
		at := slices.IndexFunc(suites, func(s suite) bool { return slices.Contains(s.ids, uint16(id)) })
		require.NotEqual(t, -1, at, line)
		s := suites[at]
		assert.Equal(t, fmt.Sprint(mode, " ", bits), fmt.Sprint(s.mode, " ", s.keySize*8, ")"), line)
		assert.Equal(t, strings.HasSuffix(fields[2], "SHA384"), s.prf().Size() == 48, line)
		if mode == modeCBC {
			assert.Equal(t, macSizes[fields[7]], s.mac().Size(), line)
		}
		checked++
	}
	assert.Greater(t, checked, 50)
}
