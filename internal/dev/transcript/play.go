package transcript

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Style says what a Run does about a kill.
type Style uint8

// The styles.
const (
	// Monitor plays in monitor mode.
	Monitor Style = iota
	// Enforce plays in the script's mode as a proxy does, and ends at the first kill.
	Enforce
	// DryRun plays in the script's mode as a capture reader does.
	DryRun
)

// Run is one way to play a Script.
type Run struct {
	Style Style
	// Split feeds the bytes one at a time, but for the middle of a long packet.
	Split bool
	// Trail is passed on as rules.Options.Trail.
	Trail int
}

// String names the run, such as "enforce-split".
func (r Run) String() string {
	name := [...]string{"monitor", "enforce", "dry-run"}[r.Style]
	if r.Split {
		return name + "-split"
	}
	return name
}

const (
	// stepTime passes before every step.
	stepTime = 10 * time.Microsecond
	// patience is how long a kill may take to ripen.
	patience = 5 * time.Second
	// longScript is the number of steps above which one run must do.
	longScript = 10_000
)

// Start is the time at which every script begins.
var Start = time.Date(2026, time.March, 1, 10, 0, 0, 0, time.UTC)

// Runs lists the ways in which the script can be played.
func (s *Script) Runs() []Run {
	styles := []Style{Monitor, DryRun}
	switch leftOpen := func(e Expect) bool { return e.Enforced == 0 }; {
	case len(s.Steps) > longScript:
		return []Run{{Style: Monitor}}
	case s.Replay:
		styles = []Style{Enforce}
	case !s.captureOnly() && !slices.ContainsFunc(s.Expects(), leftOpen):
		styles = append(styles, Enforce)
	}
	var runs []Run
	for _, style := range styles {
		runs = append(runs, Run{Style: style}, Run{Style: style, Split: true})
	}
	return runs
}

// Play runs the script through a new Engine and returns the findings. It fails unless they are the
// expected ones, every kill falls where the script has it, and all other bytes pass.
func (s *Script) Play(run Run) ([]rules.Finding, error) {
	p := &player{script: s, run: run, now: Start}
	options := rules.Options{
		Policy: s.Policy, Limits: s.Limits, DryRun: run.Style == DryRun, Trail: run.Trail,
		Report: func(f rules.Finding) { p.findings = append(p.findings, f) },
	}
	if run.Style == Monitor {
		options.Policy.Mode = rules.Monitor
	}
	var err error
	if p.engine, err = rules.New(options); err != nil {
		return nil, err
	}
	expects, err := p.play()
	return p.findings, errors.Join(err, Compare(expects, p.findings, run.Style != Monitor))
}

type player struct {
	script   *Script
	run      Run
	engine   *rules.Engine
	now      time.Time
	frame    uint64
	blind    bool
	open     []*connection
	findings []rules.Finding
}

func (p *player) moment() rules.Moment { return rules.Moment{Time: p.now, Frame: p.frame} }

// play returns the expectations of the steps that it came to.
func (p *player) play() ([]Expect, error) {
	var expects []Expect
	for i := range p.script.Steps {
		step := &p.script.Steps[i]
		expects = append(expects, step.Expects...)
		kills := p.run.Style == Enforce &&
			slices.ContainsFunc(step.Expects, func(e Expect) bool { return e.Enforced == rules.Kill })
		if err := p.step(step, kills); err != nil {
			return expects, fmt.Errorf("line %d: %w", step.Line, err)
		}
		if kills && !p.script.Replay {
			break
		}
	}
	for len(p.open) > 0 {
		if err := p.close(p.open[0], &Step{Kind: Close}); err != nil {
			return expects, fmt.Errorf("at the end: %w", err)
		}
	}
	return expects, nil
}

func (p *player) step(step *Step, kills bool) error {
	p.frame++
	if err := p.advance(stepTime + step.Duration); err != nil {
		return err
	}
	c := p.find(step.Conn)
	switch step.Kind {
	case Wait:
	case Capture:
		p.blind = !step.On
	case Close, Abandon:
		if c != nil {
			return p.close(c, step)
		}
	default:
		if c == nil {
			c = &connection{player: p, number: step.Conn}
			p.open = append(p.open, c)
		}
		c.step(step)
	}
	if kills {
		return p.awaitKill(c, step)
	}
	for _, c := range p.open {
		if c.killed {
			return fmt.Errorf("connection %d was killed", c.number)
		}
	}
	return nil
}

func (p *player) find(number int) *connection {
	if i := slices.IndexFunc(p.open, func(c *connection) bool { return c.number == number }); i >= 0 {
		return p.open[i]
	}
	return nil
}

// advance lets time pass, and ticks each connection at its deadlines.
func (p *player) advance(duration time.Duration) error {
	end := p.now.Add(duration)
	for {
		var next *connection
		due := end.Add(1)
		for _, c := range p.open {
			if deadline := c.deadline(); !deadline.IsZero() && deadline.Before(due) {
				next, due = c, deadline
			}
		}
		if next == nil {
			p.now = end
			return nil
		}
		if due.After(p.now) {
			p.now = due
		}
		next.tick()
		if deadline := next.deadline(); !deadline.IsZero() && !deadline.After(p.now) {
			return fmt.Errorf("connection %d is still due after its Tick", next.number)
		}
	}
}

func (p *player) awaitKill(c *connection, step *Step) error {
	if c != nil && !c.killed {
		if err := p.advance(patience); err != nil {
			return err
		}
	}
	if c == nil || !c.killed {
		return errors.New("the connection stayed open")
	}
	return errors.Join(c.checkKill(step), p.close(c, &Step{Kind: Abandon}))
}

func (p *player) close(c *connection, step *Step) error {
	var err error
	if step.Kind == Close {
		err = c.end(step.From)
	}
	if c.conn != nil {
		c.conn.Close(p.moment())
	}
	p.open = slices.DeleteFunc(p.open, func(other *connection) bool { return other == c })
	return err
}
