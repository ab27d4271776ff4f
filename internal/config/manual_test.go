package config

import (
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

func readProjectFiles(t *testing.T, pattern string) map[string]string {
	paths, err := filepath.Glob(filepath.Join("..", "..", pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	files := map[string]string{}
	for _, path := range paths {
		files[path], err = textfile.Read(path)
		require.NoError(t, err)
	}
	return files
}

func assertLoads(t *testing.T, path, text string) {
	c, err := fromText(path, text, nil)
	if err == nil {
		err = c.CheckTLS()
	}
	assert.NoError(t, err)
}

// A block of YAML that is no config of ours is fenced as yml.
var configBlock = regexp.MustCompile("(?ms)^ *```yaml\n(.*?)^ *```$")

func TestEveryConfigInTheManualLoads(t *testing.T) {
	blocks := 0
	for _, pattern := range []string{"README.md", "docs/*.md"} {
		for path, page := range readProjectFiles(t, pattern) {
			for _, at := range configBlock.FindAllStringSubmatchIndex(page, -1) {
				samePlace := strings.Repeat("\n", strings.Count(page[:at[2]], "\n"))
				assertLoads(t, path, samePlace+page[at[2]:at[3]])
				blocks++
			}
		}
	}
	assert.NotZero(t, blocks)
}

func TestThePackagedConfigLoadsWithItsExamples(t *testing.T) {
	for path, text := range readProjectFiles(t, ".packaging/*/mqttwarden.yaml") {
		assertLoads(t, path, text)
		uncommented := regexp.MustCompile(`(?m)^#([^#])`).ReplaceAllString(text, "$1")
		require.NotEqual(t, text, uncommented)
		_, err := fromText(path, uncommented, nil)
		assert.NoError(t, err)
	}
}

func configurationPage(t *testing.T) string {
	return readProjectFiles(t, "docs/configuration.md")[filepath.Join("..", "..", "docs", "configuration.md")]
}

func TestEveryKeyIsInTheManual(t *testing.T) {
	page := configurationPage(t)
	var check func(section reflect.Value, prefix string)
	check = func(section reflect.Value, prefix string) {
		for _, f := range fieldsOf(section) {
			key := subkey(prefix, f.key)
			if onAnotherPage := slices.Contains([]string{"fold", "spool", "evidence"}, key); f.value.Kind() == reflect.Struct && !onAnotherPage {
				check(f.value, key)
			} else if !strings.Contains(page, "`"+key+"`") {
				t.Errorf("%s is not in the manual", key)
			}
		}
	}
	for _, section := range []any{Default(), &Listener{}, &Override{}, &RuleSetting{}, &CustomRule{}, &NameList{}} {
		check(reflect.ValueOf(section).Elem(), "")
	}
}

func TestTheManualHasTheRealDefaultLimits(t *testing.T) {
	var assignments []Assignment
	for _, row := range regexp.MustCompile("(?m)^\\| `(limits\\.\\w+)` \\| `(.*?)` ").FindAllStringSubmatch(configurationPage(t), -1) {
		assignments = append(assignments, flag(row[1], row[2]))
	}
	want := Default().Limits
	want.EngineLimits, want.ProxyLimits = rules.DefaultLimits(), proxy.DefaultLimits()
	assert.Equal(t, want, parse(t, "", assignments...).Limits)
}

func TestEveryFormatCanBeChosen(t *testing.T) {
	assert.Equal(t, append([]string{"text"}, format.Names()...), Choices("format"))
}
