package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func TestAFlagTakesTheTruthValuesOfItsVariable(t *testing.T) {
	file := testbed.WriteFile(t, "w.yaml", "")
	off, on := outputOf(t, "config", "check", file), outputOf(t, "config", "check", "--dry-run", file)
	require.NotEqual(t, off, on)
	for value, want := range map[string]string{"yes": on, "ON": on, "t": on, "No": off, "0": off} {
		t.Setenv("MQTTWARDEN_DRY_RUN", "")
		assert.Equal(t, want, outputOf(t, "config", "check", "--dry-run="+value, "-v="+value, "--skip-files=no", file), value)
		t.Setenv("MQTTWARDEN_DRY_RUN", value)
		assert.Equal(t, want, outputOf(t, "config", "check", file), value)
	}
	status, _, stderr := invoke(t, "config", "check", "--dry-run=maybe", file)
	assert.Equal(t, statusFailed, status)
	assert.Contains(t, stderr, "want true or false")
}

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
