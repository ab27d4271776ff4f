package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func TestAMistypedVariableIsNamedAndStopsNothing(t *testing.T) {
	const warning = "the variable MQTTWARDEN_UPSTRAEM is unknown, and is ignored; the closest name is MQTTWARDEN_UPSTREAM"
	t.Setenv("MQTTWARDEN_UPSTRAEM", "hunter2")
	t.Setenv("MQTTWARDEN_ADMIN_TOKEN", "hunter2")
	assert.Contains(t, outputOf(t, "config", "check", testbed.WriteFile(t, "w.yaml", "")), "MQTTWARDEN_UPSTRAEM")

	status, _, stderr := invoke(t, "rules")
	assert.Zero(t, status)
	assert.Regexp(t, `^\S+ WRN `+warning+"\n$", stderr)

	_, _, stderr = invoke(t, "proxy")
	assert.Regexp(t, `^\{"level":"warn",.*"`+warning+`"\}\nmqttwarden: no upstream`, stderr)
	assert.NotContains(t, stderr, "hunter2")
}
