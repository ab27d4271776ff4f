package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func TestNoLineOfAConfigShowsItsSecret(t *testing.T) {
	for _, url := range testbed.SecretURLs {
		for _, line := range []string{
			"%s", "- %s", "%s: 1", "version: %s", "upstream:%s", "upstream: [%s]", "upstream: {url: %s}", "upstream: '%s", "upstream: *%s",
			"upstream: %s\n  name: a", "listen: %s", "sinks: %s", "store: %s", "store: {url: %s}", "admin: %s", "drain: %s",
			"rules: {'%s': off}", "spool: %s", "overrides: [{network: '%s'}]", "sinks: [{url: 'https://127.0.0.1:1', token_file: '%s'}]",
			"listeners: [{name: '%s', listen: ':1'}]",
		} {
			if strings.HasPrefix(line, "listeners") && !secretURL.MatchString(url) {
				continue // user:password@host could be meant as a name
			}
			text := fmt.Sprintf(line, url)
			c, err := Parse("w.yaml", []byte(text))
			if err == nil {
				assert.NotContains(t, c.Listeners[0].String()+c.Spool.Dir+c.Admin.Listen, "S3CRET", text)
				_, err = c.CheckFiles(time.Now())
			}
			if err != nil {
				assert.NotContains(t, strings.ToUpper(shown(t, err)), "S3CRET", text)
			}
		}
	}
}
