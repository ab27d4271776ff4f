package rules_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file plays the scripts in testdata/edits, which say byte for byte what each side gets under repair. Their
// README has the syntax.

func repairing() rules.Options {
	return rules.Options{Edits: true, Policy: rules.Policy{
		Mode: rules.RepairMode, Rules: map[string]rules.Setting{"resend-new-id": {UniqueTopics: &[]string{"a/+"}}},
	}}
}

// editedConn carries out a connection's edits, as a proxy does.
type editedConn struct {
	*testConn
	// got is what each side has been sent since the script last looked.
	got    [2][]byte
	killed bool
}

func (c *editedConn) write(to rules.Side, data []byte) {
	if c.got[to] = append(c.got[to], data...); to == rules.Broker || !c.downlinkDead {
		c.arrived[to] += uint64(len(data))
	}
}

func (c *editedConn) takeOutput() {
	c.write(rules.Broker, c.Output(rules.Broker))
	c.write(rules.Client, c.Output(rules.Client))
}

func (c *editedConn) feed(from rules.Side, data []byte, piece int) {
	for len(data) > 0 {
		size := min(len(data), max(piece, len(data)/64))
		verdict := c.Inspect(from, c.engine.at(), data[:size])
		c.write(from.Peer(), data[:verdict.Cleared])
		if data, c.killed = data[size:], verdict.Kill; verdict.Edited {
			c.takeOutput()
		}
	}
}

func (c *editedConn) tick() {
	c.woke, c.killed = 0, c.Tick(c.engine.at())
	c.takeOutput()
}

type editsPlayer struct {
	t       *testing.T
	piece   int
	options rules.Options
	engine  *testEngine
	version string
	conns   map[string]*editedConn
	current string
	// want is what the sides of the current connection must have got by the next step.
	want    [2][]byte
	expects []transcript.Expect
	others  []rules.Finding
}

func (p *editsPlayer) parse(lines string) *transcript.Script {
	scripts, err := transcript.Parse("", lines)
	require.NoError(p.t, err)
	return scripts[0]
}

func (p *editsPlayer) bytesOf(packet string) []byte {
	if !strings.HasPrefix(packet, "raw") {
		packet += " v=" + p.version
	}
	return p.parse("> " + packet).Steps[0].Data
}

func (p *editsPlayer) conn() *editedConn {
	if p.engine == nil {
		p.restart()
	}
	if p.conns[p.current] == nil {
		p.conns[p.current] = &editedConn{testConn: p.engine.open(decode.V311)}
	}
	return p.conns[p.current]
}

func (p *editsPlayer) restart() {
	old := p.engine
	p.engine, p.conns = newTestEngine(p.t, p.options), map[string]*editedConn{}
	if p.engine.SetSeed([16]byte{1}); old != nil {
		p.others, p.engine.now = append(p.others, old.findings...), old.now
	}
}

func (p *editsPlayer) check(line string) {
	if c := p.conns[p.current]; c != nil {
		for to := range c.got {
			require.Equal(p.t, fmt.Sprintf("%.200x", p.want[to]), fmt.Sprintf("%.200x", c.got[to]), "to the %s, before %s", rules.Side(to), line)
			require.True(p.t, string(p.want[to]) == string(c.got[to]), "to the %s, before %s", rules.Side(to), line)
		}
		c.got = [2][]byte{}
	}
	p.want = [2][]byte{}
}

func (p *editsPlayer) wait(d time.Duration) {
	for end := p.engine.now.Add(d); ; p.engine.wait(10 * time.Millisecond) {
		for _, c := range p.conns {
			if due := c.Deadline(); c.woke > 0 || !due.IsZero() && !due.After(p.engine.now) {
				c.tick()
			}
		}
		if !p.engine.now.Before(end) {
			return
		}
	}
}

func (p *editsPlayer) end(sides ...rules.Side) {
	for _, side := range sides {
		p.conn().End(side, p.engine.at())
		p.conn().takeOutput()
	}
}

func (p *editsPlayer) set(setting string) {
	key, value, _ := strings.Cut(setting, " ")
	rule := p.options.Policy.Rules["resend-new-id"]
	switch key {
	case "mode":
		require.NoError(p.t, p.options.Policy.Mode.UnmarshalText([]byte(value)))
	case "action":
		require.NoError(p.t, rule.Action.UnmarshalText([]byte(value)))
	case "unique":
		rule.UniqueTopics = new(strings.Fields(value))
	case "dry-run":
		p.options.Policy.DryRun = value == "on"
	case "header-bytes":
		p.options.Limits.HeaderBytes, _ = strconv.Atoi(value)
	case "store":
		p.options.Store = new(oneRecord)
	default:
		p.t.Fatalf("unknown setting %q", key)
	}
	if p.options.Policy.Rules["resend-new-id"] = rule; p.engine != nil {
		require.NoError(p.t, p.engine.SetPolicy(p.options.Policy))
	}
}

// expect takes a line that says what the last step must have caused, and reports whether it was one.
func (p *editsPlayer) expect(word, rest, line string) bool {
	switch word {
	case "=>":
		p.want[rules.Broker] = append(p.want[rules.Broker], p.bytesOf(rest)...)
	case "<=":
		p.want[rules.Client] = append(p.want[rules.Client], p.bytesOf(rest)...)
	case "!", "?":
		p.expects = append(p.expects, p.parse("> PINGREQ\n"+line).Expects()...)
	case "killed":
		require.True(p.t, p.conn().killed)
		p.conn().killed = false
	default:
		return false
	}
	return true
}

func (p *editsPlayer) play(line string) {
	word, rest, _ := strings.Cut(line, " ")
	if word == "conn" {
		p.check(line)
		p.current = rest
		return
	}
	if p.expect(word, rest, line) {
		return
	}
	p.check(line)
	switch word {
	case ">", "<", ">|", "<|":
		from, data := rules.Side(strings.Count(word, "<")), p.bytesOf(rest)
		if require.False(p.t, p.conn().killed, line); len(word) == 1 {
			p.want[from.Peer()] = data
		}
		p.conn().feed(from, data, p.piece)
	case "connect":
		p.play("> CONNECT " + strings.Replace(rest, "present=1", "", 1))
		p.play("< CONNACK present=" + strconv.Itoa(strings.Count(rest, "present=1")))
	case "close":
		p.end(rules.Client, rules.Broker)
		p.check(line)
		p.conn().Close(p.engine.at())
		delete(p.conns, p.current)
	case "end":
		p.end(map[string]rules.Side{"client": rules.Client, "broker": rules.Broker}[rest])
	case "flush":
		p.conn().Flush(p.engine.at())
		p.conn().takeOutput()
	case "wait":
		d, err := time.ParseDuration(rest)
		require.NoError(p.t, err)
		p.wait(d)
	case "downlink":
		p.conn().downlinkDead = rest == "off"
	case "restart":
		p.restart()
	case "version":
		p.version = rest
	case "set":
		p.set(rest)
	default:
		p.t.Fatalf("unknown line %q", line)
	}
	if p.engine != nil {
		p.wait(0)
	}
}

func playEdits(t *testing.T, lines []string, piece int) {
	p := &editsPlayer{t: t, piece: piece, options: repairing(), version: "4", current: "1"}
	for _, line := range lines {
		if line != "" && line[0] != '#' {
			p.play(line)
		}
	}
	p.check("the end")
	for _, c := range p.conns {
		require.False(t, c.killed)
		c.Close(p.engine.at())
	}
	findings := append(p.others, p.engine.findings...) //nolint:gocritic // the player is done
	for i := range findings {
		// Compare knows only of flags and kills, so the action becomes a detail.
		f := &findings[i]
		f.Details = map[string]any{"action": f.Action.String(), "would_repair": f.WouldRepair, "repair": f.Details["repair"], "not_repaired": f.Details["not_repaired"],
			"original_packet_id": f.Details["original_packet_id"], "kills": f.Details["kills"]}
		require.Equal(t, f.Action == rules.Repair || f.WouldRepair, f.Details["repair"] != nil, f.Message)
		f.Action = rules.Flag
	}
	require.NoError(t, transcript.Compare(p.expects, findings, false))
}

func TestEdits(t *testing.T) {
	paths, err := filepath.Glob("testdata/edits/*.edits")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, script := range strings.Split("\n"+string(source), "\ncase ")[1:] {
			lines := strings.Split(script, "\n")
			name := strings.TrimSuffix(filepath.Base(path), ".edits") + "/" + lines[0]
			t.Run(name, func(t *testing.T) { playEdits(t, lines[1:], whole) })
			t.Run(name+"/split", func(t *testing.T) { playEdits(t, lines[1:], 1) })
		}
	}
}
