package transcript

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	sides    = map[string]rules.Side{">": rules.Client, "<": rules.Broker, "client": rules.Client, "broker": rules.Broker}
	switches = map[string]bool{"on": true, "off": false}
	carriers = map[string]rules.CarrierFault{"text": rules.TextFrame, "subprotocol": rules.WrongSubprotocol}
	versions = map[string]decode.Version{"3": decode.V31, "4": decode.V311, "5": decode.V5}
)

// Parse reads the scripts in source: one, or one for each "case" line.
func Parse(name, source string) ([]*Script, error) {
	lines, err := expand(source)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", name, err)
	}
	var scripts []*Script
	var p *parser
	for _, l := range lines {
		if l.words[0] == "case" {
			p = newParser(name + "/" + strings.Join(l.words[1:], "-"))
			scripts = append(scripts, p.script)
			continue
		}
		if p == nil {
			p = newParser(name)
			scripts = append(scripts, p.script)
		}
		p.line = l.number
		if err := p.parse(l.words[0], l.words[1:]); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, l.number, err)
		}
	}
	return scripts, nil
}

type parser struct {
	script             *Script
	line, conn, newest int
	version            decode.Version
}

func newParser(name string) *parser {
	script := &Script{Name: name, Policy: rules.Policy{Mode: rules.Enforce}, Origins: map[int]Origin{}}
	return &parser{script: script, conn: 1, newest: 1, version: decode.V311}
}

func (p *parser) parse(word string, rest []string) error {
	switch word {
	case ">", "<":
		return p.send(sides[word], rest)
	case "!", "?":
		return p.expect(word == "!", rest)
	case "wait":
		duration, err := time.ParseDuration(at(rest, 0))
		return p.add(Step{Kind: Wait, Duration: duration}, err)
	case "close", "reconnect", "abandon":
		return p.end(word, rest)
	case "conn":
		return p.switchTo(rest)
	case "capture":
		on, err := choose(switches, at(rest, 0))
		return p.add(Step{Kind: Capture, On: on}, err)
	case "downlink":
		on, err := choose(switches, at(rest, 0))
		return p.add(Step{Kind: Downlink, On: on}, err)
	case "pause", "resume":
		side, err := choose(sides, at(rest, 0))
		return p.add(Step{Kind: Reading, From: side, On: word == "resume"}, err)
	case "assume":
		version, err := choose(versions, at(rest, 0))
		return p.add(Step{Kind: Assume, Version: version}, err)
	case "set":
		return p.script.set(at(rest, 0), at(rest, 1))
	case "override":
		return p.script.override(rest)
	case "spares":
		p.script.Spares = append(p.script.Spares, rest...)
	case "replay":
		p.script.Replay = true
	default:
		return fmt.Errorf("unknown step %q", word)
	}
	return nil
}

func (p *parser) add(step Step, err error) error {
	step.Line, step.Conn = p.line, p.conn
	p.script.Steps = append(p.script.Steps, step)
	return err
}

func (p *parser) send(from rules.Side, words []string) error {
	step := Step{Kind: Send, From: from, Name: at(words, 0)}
	var err error
	switch step.Name {
	case "":
		return errors.New("no packet is named")
	case "raw":
		step.Data, err = hex.DecodeString(strings.Join(words[1:], ""))
	case "websocket":
		step.Kind = Carrier
		step.Fault, err = choose(carriers, at(words, 1))
	default:
		a := newArgs(words[1:])
		p.version = decode.Version(a.number("v", int(p.version)))
		step.Data, err = a.packet(step.Name, p.version)
	}
	step.Version = p.version
	return p.add(step, err)
}

func (p *parser) expect(required bool, words []string) error {
	if len(p.script.Steps) == 0 {
		return errors.New("an expectation must follow a step")
	}
	last := &p.script.Steps[len(p.script.Steps)-1]
	last.Expects = append(last.Expects, parseExpect(p.line, required, words))
	return nil
}

func (p *parser) end(word string, rest []string) error {
	step := Step{Kind: Close}
	var err error
	if word == "abandon" {
		step.Kind = Abandon
	} else if len(rest) > 0 {
		step.From, err = choose(sides, rest[0])
	}
	err = p.add(step, err)
	p.newest++
	p.conn = p.newest
	return err
}

func (p *parser) switchTo(words []string) error {
	var err error
	if p.conn, err = strconv.Atoi(at(words, 0)); err != nil {
		return err
	}
	p.newest = max(p.newest, p.conn)
	if len(words) == 1 {
		return nil
	}
	a := newArgs(words[1:])
	addr, err := netip.ParseAddr(a.get("from", defaultClient.String()))
	p.script.Origins[p.conn] = Origin{Addr: addr, Listener: a.get("listener", "")}
	return errors.Join(err, a.finish("conn"))
}

func at(words []string, i int) string {
	if i < len(words) {
		return words[i]
	}
	return ""
}

func choose[T any](choices map[string]T, word string) (T, error) {
	value, ok := choices[word]
	if !ok {
		return value, fmt.Errorf("unknown word %q", word)
	}
	return value, nil
}
