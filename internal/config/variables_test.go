package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStrayVariables(t *testing.T) {
	c := parse(t, "sinks: ['https://a?token_env=MQTTWARDEN_HOOK', {url: 'https://b', username: u, password_env: MQTTWARDEN_PASS}]")
	for environ, want := range map[string][]string{
		"MQTTWARDEN_MODE=x MQTTWARDEN_EMPTY= OTHER=x": nil,
		"MQTTWARDEN_HOOK=x MQTTWARDEN_PASS=x":         nil,

		"MQTTWARDEN_SERVICE_HOST=x MQTTWARDEN_SERVICE_PORT_MQTT=x MQTTWARDEN_PORT=x MQTTWARDEN_PORT_1883_TCP_ADDR=x": nil,
		"MQTTWARDEN_ADMIN_SERVICE_HOST=x MQTTWARDEN_ADMIN_PORT=x":                                                    nil,

		"MQTTWARDEN_MOED=x":                               {"the variable MQTTWARDEN_MOED is unknown, and is ignored; the closest name is MQTTWARDEN_MODE"},
		"MQTTWARDEN_PORT=1883":                            {"the variable MQTTWARDEN_PORT is unknown, and is ignored"},
		"MQTTWARDEN_SERVICE_HOST=x MQTTWARDEN_PORTABLE=1": {"the variable MQTTWARDEN_PORTABLE is unknown, and is ignored"},
	} {
		assert.Equal(t, want, c.StrayVariables(strings.Fields(environ), []string{"MQTTWARDEN_MODE", "MQTTWARDEN_SINK"}), environ)
	}
}
