package testbed

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"
)

// Finding is a finding as the JSON format writes it.
type Finding struct {
	Time       time.Time      `json:"time"`
	ID         string         `json:"id"`
	Rule       string         `json:"rule"`
	Severity   string         `json:"severity"`
	Confidence string         `json:"confidence"`
	Action     string         `json:"action"`
	WouldKill  bool           `json:"would_kill"`
	Sender     string         `json:"sender"`
	Spec       []string       `json:"spec"`
	Message    string         `json:"message"`
	ClientID   string         `json:"client_id"`
	Username   string         `json:"username"`
	Protocol   string         `json:"protocol"`
	ClientAddr string         `json:"client_addr"`
	BrokerAddr string         `json:"broker_addr"`
	Sensor     string         `json:"sensor"`
	PacketType string         `json:"packet_type"`
	PacketID   int            `json:"packet_id"`
	Topic      string         `json:"topic"`
	Details    map[string]any `json:"details"`
	// Line is the whole JSON object, for any other field.
	Line string `json:"-"`
}

// ParseFindings reads JSON lines. A last line that is not yet whole is left out.
func ParseFindings(t T, text string) []Finding {
	t.Helper()
	var findings []Finding
	for line := range strings.Lines(text[:strings.LastIndexByte(text, '\n')+1]) {
		finding := Finding{Line: strings.TrimSpace(line)}
		if err := json.Unmarshal([]byte(line), &finding); err != nil {
			t.Fatalf("%q is no finding: %v", line, err)
		}
		findings = append(findings, finding)
	}
	return findings
}

// Analyze runs "mqttwarden analyze" with flags and captures, and returns its findings.
func Analyze(t T, args ...string) []Finding {
	t.Helper()
	p := Start(t, Binary(t), append([]string{"analyze", "--format", "json"}, args...)...)
	if status := p.Wait(); status != 0 && status != 1 {
		t.Fatalf("analyze: exit status %d", status)
	}
	return ParseFindings(t, p.Stdout())
}

// ProxyOptions describes a run of "mqttwarden proxy". A zero field adds no flag.
type ProxyOptions struct {
	Host Host
	// Listen is an address or a URL. It defaults to a free loopback address.
	Listen string
	// Addr is where to wait for the proxy, if Listen does not say, or if Config has the listeners;
	// with Addr set, Listen has no default.
	Addr           string
	Upstream, Mode string
	// Config is the text of a YAML file.
	Config string
	// Args are further flags, and Env further variables.
	Args, Env []string
}

// Proxy is a running "mqttwarden proxy".
type Proxy struct {
	*Process
	// Addr is the host:port on which it listens.
	Addr string
	// ConfigFile holds ProxyOptions.Config, and may be rewritten before a SIGHUP.
	ConfigFile string
}

// StartProxy starts the proxy, and waits until it accepts a connection, which sends nothing.
func StartProxy(t T, options ProxyOptions) *Proxy {
	t.Helper()
	p := &Proxy{Addr: options.Addr}
	if p.Addr == "" {
		if options.Listen == "" {
			options.Listen = FreeAddr(t)
		}
		p.Addr = hostPort(options.Listen)
	}
	if options.Config != "" {
		p.ConfigFile = WriteFile(t, "mqttwarden.yaml", options.Config)
	}
	args := []string{"proxy", "--format", "json"}
	for _, flag := range [][2]string{
		{"--listen", options.Listen}, {"--upstream", options.Upstream}, {"--mode", options.Mode}, {"--config", p.ConfigFile},
	} {
		if flag[1] != "" {
			args = append(args, flag[:]...)
		}
	}
	cmd := options.Host.Command(t, Binary(t), append(args, options.Args...)...)
	cmd.Env = append(os.Environ(), options.Env...)
	p.Process = StartCommand(t, cmd)
	p.AwaitPort(options.Host, p.Addr)
	return p
}

func hostPort(address string) string {
	if _, rest, isURL := strings.Cut(address, "://"); isURL {
		address, _, _ = strings.Cut(rest, "/")
	}
	return address
}

// Findings returns the findings written so far.
func (p *Proxy) Findings() []Finding {
	p.t.Helper()
	return ParseFindings(p.t, p.Stdout())
}

// AwaitFinding waits for the first finding of a rule, and about a client unless clientID is empty.
func (p *Proxy) AwaitFinding(rule, clientID string) Finding {
	p.t.Helper()
	var found Finding
	p.await("a finding of "+rule, func() bool {
		findings := p.Findings()
		i := slices.IndexFunc(findings, func(f Finding) bool {
			return f.Rule == rule && (clientID == "" || f.ClientID == clientID)
		})
		if i >= 0 {
			found = findings[i]
		}
		return i >= 0
	})
	return found
}

// Finish stops the proxy, which must exit 0, and returns all its findings.
func (p *Proxy) Finish() []Finding {
	p.t.Helper()
	if status := p.Stop(); status != 0 {
		p.t.Fatalf("the proxy ended with status %d", status)
	}
	return p.Findings()
}
