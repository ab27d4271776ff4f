package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/explain"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

// invoke runs the program in this process.
func invoke(t *testing.T, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, log strings.Builder
	status = run(t.Context(), args, strings.NewReader(""), &out, &log)
	return status, out.String(), log.String()
}

func outputOf(t *testing.T, args ...string) string {
	t.Helper()
	status, stdout, stderr := invoke(t, args...)
	require.Zero(t, status, stderr)
	return stdout
}

func TestAMistakeGetsItsCauseAndANextStep(t *testing.T) {
	busy := testbed.Local.Listen(t, "127.0.0.1:0").Addr().String()
	file := testbed.WriteFile(t, "w.yaml", "rules:\n  second-conect: off")
	for command, want := range map[string][]string{
		"prxy":                     {"mqttwarden: unknown command \"prxy\"\n  hint: the closest name is \"proxy\"\n"},
		"analyse":                  {`closest name is "analyze"`},
		"help prxy":                {`closest name is "proxy"`},
		"config chek":              {`closest name is "check"`},
		file:                       {"mqttwarden analyze " + file},
		"proxy --listn :1":         {"unknown flag --listn", `closest name is "--listen"`},
		"rules second-connect --x": {"unknown flag -x"},
		"--mode strict proxy":      {"unknown flag --mode", "follows the command"},
		"proxy --mode":             {"--mode needs a value"},
		"proxy --mode enfroce":     {`--mode: unknown value "enfroce"`, `closest name is "enforce"`},
		"proxy broker:1883":        {"takes only flags"},
		"proxy":                    {"no upstream", "--upstream"},
		"proxy --config missing":   {"cannot read missing"},
		"proxy -u 127.0.0.1:1 --tls-cert a --tls-key b":       {"no listener uses TLS", "mqtts://"},
		"proxy -u 127.0.0.1:1 --listen " + busy:               {busy, "another program", "choose another"},
		"proxy -u 127.0.0.1:1 -l 127.0.0.1:0 --admin " + busy: {"admin server", busy},
		"config check " + file:                                {file + `:2: unknown rule "second-conect"`, `closest name is "second-connect"`},
		"config check":                                        {"no file to check"},
		"rules resend-new-di":                                 {`closest name is "resend-new-id"`},
		"rules MQTT-9.9.9-9":                                  {"no rule cites MQTT-9.9.9-9"},
		"rules --format cef":                                  {"text or json"},
		"rules a b":                                           {"one rule or statement"},
		"rules --config \x1b[2J":                              {`cannot read \x1b[2J`},
		"completion csh":                                      {"bash, zsh, fish"},
	} {
		status, stdout, stderr := invoke(t, strings.Fields(command)...)
		assert.Equal(t, statusFailed, status, command)
		assert.Empty(t, stdout, command)
		for _, part := range want {
			assert.Contains(t, stderr, part, command)
		}
	}
}

func TestConfigCheckAndRulesTellWhatCanKill(t *testing.T) {
	file := testbed.WriteFile(t, "w.yaml", "overrides:\n- {network: 10.0.0.0/8, mode: strict}\n- {network: 10.1.0.0/16}")
	checked := outputOf(t, "config", "check", file)
	assert.Contains(t, checked, "overrides[1] ("+file+":3) can never match")
	assert.Contains(t, checked, "overrides[0] ("+file+":2) can kill")

	t.Setenv("MQTTWARDEN_DRY_RUN", "1")
	checked = outputOf(t, "config", "check", file)
	assert.Contains(t, checked, "dry run")
	assert.NotContains(t, checked, "can kill")
	assert.Contains(t, outputOf(t, "rules", "second-connect", "--mode", "enforce"), "would kill, but this is a dry run")
}

func TestFlagsMayFollowArguments(t *testing.T) {
	commands := []*cli.Command{{Name: "run", Flags: []cli.Flag{&cli.StringFlag{Name: "value"}, &cli.BoolFlag{Name: "on"}}}}
	for given, want := range map[string]string{
		"run a --value - b --on -":   "run --value - --on -- a b -",
		"run a --value=1 -- --on -x": "run --value=1 -- a --on -x",
		"run a --value":              "run --value",
		"run a -h":                   "run -h",
		"other a --on":               "other a --on",
	} {
		assert.Equal(t, strings.Fields(want), flagsFirst(commands, strings.Fields(given)))
	}
}

func TestAFlagBeatsItsVariableWhichBeatsTheFile(t *testing.T) {
	t.Setenv("MQTTWARDEN_CONFIG", testbed.WriteFile(t, "w.yaml", "mode: enforce\nupstream: file:1\nsinks: file:a"))
	t.Setenv("MQTTWARDEN_MODE", "")
	assert.Regexp(t, `(?s)mode +enforce\n.*=> file:1\n +sinks +1;`, outputOf(t, "config", "check"))

	t.Setenv("MQTTWARDEN_MODE", "strict")
	t.Setenv("MQTTWARDEN_UPSTREAM", "a:1, b:1")
	t.Setenv("MQTTWARDEN_SINK", "file:a?rules=second-connect,resend-new-id file:b")
	assert.Regexp(t, `(?s)mode +strict\n.*=> a:1, else b:1\n +sinks +2;`, outputOf(t, "config", "check"))

	t.Setenv("MQTTWARDEN_MODE", "nonsense")
	assert.Regexp(t, `(?s)mode +monitor\n.*=> c:1, else d:1\n`, outputOf(t, "config", "check", "--mode", "monitor", "-u", "c:1", "-u", "d:1"))
	_, _, stderr := invoke(t, "config", "check")
	assert.Contains(t, stderr, `MQTTWARDEN_MODE: unknown value "nonsense"`)
}

func TestEveryFlagSetsAKey(t *testing.T) {
	for _, s := range slices.Concat(allSettings(), secretSettings) {
		if s.key == "" {
			continue
		}
		_, err := config.Load("", config.Assignment{Key: s.key, Values: []string{"1"}})
		assert.NotContains(t, fmt.Sprint(err), "unknown key", s.flag)
	}
	_, err := config.Load("", config.Assignment{Key: "tls.nothing", Values: []string{"1"}})
	assert.ErrorContains(t, err, "unknown key")
}

func TestConfigCheckShowsWhatItUnderstood(t *testing.T) {
	file := testbed.WriteFile(t, "w.yaml", `
rules: {resend-new-id: {after: 2s, action: flag}}
overrides: [{client_id: "old-*", network: 10.0.0.1, mode: strict, rules: {second-connect: off}}]
listeners: [{name: tls, listen: "mqtts://:8883", tls: {cert: absent.pem, key: absent.key}, upstream: "ws://b/mqtt?token=secret"}]
`)
	assert.Equal(t, file+` is valid
  mode        monitor
  rule        resend-new-id: action flag, after 2s
  override    client_id ["old-*"] and network [10.0.0.1/32] => mode strict; second-connect: action off
  listener    tls: mqtts://:8883 => ws://b/mqtt
  warning     the mode is monitor, but overrides[0] (`+file+`:3) can kill; dry_run stops every kill
`, outputOf(t, "config", "check", file, "--skip-files"))
	status, _, stderr := invoke(t, "config", "check", file)
	assert.Equal(t, statusFailed, status)
	assert.Contains(t, stderr, "w.yaml:4: listeners[0].tls.cert: cannot read")
}

func TestRulesShowsTheActionInForce(t *testing.T) {
	file := testbed.WriteFile(t, "w.yaml", "format: json\nrules: {packet-id-zero: kill}")
	assert.Regexp(t, `(?m)^packet-id-zero +\w+ +kill `, outputOf(t, "rules", "--mode", "strict", "--config", file), "the file's format is that of findings")

	var rule explain.Rule
	require.NoError(t, json.Unmarshal([]byte(outputOf(t, "rules", "Packet-ID-Zero", "--config", file, "--format", "json")), &rule))
	assert.Equal(t, []any{"packet-id-zero", "kill", true}, []any{rule.ID, rule.Action, rule.WouldKill})
}

func TestRulesTakesAStatementAsItIsCited(t *testing.T) {
	assert.Regexp(t, `^MQTT-3.1.0-2\n`, outputOf(t, "rules", "[mqtt-3.1.0-2]"))
	list := explain.Rules(config.Default())
	for _, rule := range rules.All() {
		for _, cited := range rule.Statements {
			number := statementID.FindStringSubmatch(cited.ID)
			require.NotNil(t, number, cited.ID)
			_, err := list.Statement(number[1])
			assert.NoError(t, err)
		}
	}
}

func TestVersion(t *testing.T) {
	assert.Equal(t, "mqttwarden version devel\n", outputOf(t, "--version"))
	version = "1.2.3"
	defer func() { version = "" }()
	assert.Equal(t, "mqttwarden version 1.2.3\n", outputOf(t, "--version"))
	assert.Equal(t, "mqttwarden version 1.2.3\n", outputOf(t, "version"))
}

func TestEveryFlagIsInTheHelpTheManPageAndTheCompletions(t *testing.T) {
	man := strings.ReplaceAll(outputOf(t, "man"), `\-`, "-")
	bash, zsh, fish := outputOf(t, "completion", "bash"), outputOf(t, "completion", "zsh"), outputOf(t, "completion", "fish")
	commands := allCommands(commandPath{Command: rootCommand(newApp())})
	require.NotEmpty(t, commands)
	for _, command := range commands {
		help := outputOf(t, append(strings.Fields(command.words), "--help")...)
		assert.Contains(t, help, command.Usage)
		for _, flag := range flagsOf(command.Command) {
			for _, text := range []string{help, man, bash, zsh, strings.ReplaceAll(fish, " -l ", " --")} {
				assert.True(t, strings.Contains(text, flag.names[0]), "%s is not in %.40q", flag.names[0], text)
			}
		}
	}
}

func TestBashCompletes(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	script := testbed.WriteFile(t, "completions", outputOf(t, "completion", "bash"))
	for line, want := range map[string]string{
		"pro": "proxy", "config ch": "check", "proxy --dra": "--drain", "proxy --mode e": "enforce", "rules -c x resend-new": "resend-new-id",
		"proxy --mode r": "repair", "analyze --events s": "subscribe", "devices --state on": "online", "trace --format j": "json",
	} {
		got := testbed.Run(t, "bash", "-c", `source "$0"; COMP_WORDS=(mqttwarden $1); COMP_CWORD=$((${#COMP_WORDS[@]}-1)); _mqttwarden; echo "${COMPREPLY[*]}"`, script, line)
		assert.Equal(t, want, strings.TrimSpace(got), line)
	}
}
