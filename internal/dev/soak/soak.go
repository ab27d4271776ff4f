package main

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// rounds divides the run. All connections end after each. The proxy is upgraded in the middle of the first, and
// reloaded in each other. The second is the new process's warm-up.
const rounds, warmUp = 10, 1

// shortestWarmUp lets the heap and the database reach their size.
const shortestWarmUp = 3 * time.Second

const config = `mode: enforce
admin: %[6]s
data: %[7]q
limits: {recent_findings: 20} # or the list would grow for longer than the warm-up
listeners:
  - listen: %[1]s
    upstream: %[3]s
  - listen: mqtts://%[2]s
    upstream: %[3]s
    tls: {cert: %[4]q, key: %[5]q}
overrides:
  - client_id: "*-repair*"
    rules:
      resend-new-id: {action: repair, unique_topics: [soak/client]}
`

// rig is the proxy with all that stands around it. Plain TCP and TLS take different paths through it.
type rig struct {
	proxy                *testbed.Family
	plain, secure, admin string
	tls                  *tls.Config
	broker               *switchboard

	compared atomic.Int64
	traced   connectCounter
	mu       sync.Mutex
	tally    tally
	// excused counts, by client and rule, the troubles that a health rule may tell of. It does not tell of each.
	excused map[[2]string]int
}

// tally counts what was done.
type tally struct {
	// played counts connections by scenario, and faults the findings due by rule and action.
	played, faults   map[string]int
	compared, traced int64
	warm, last       usage
}

func (y tally) String() string {
	return fmt.Sprintf("Passed. Bytes compared: %d\nConnections traced: %d\nScenarios: %v\nFindings: %v\nAfter warm-up: %v\nAt the end:    %v",
		y.compared, y.traced, y.played, y.faults, y.warm, y.last)
}

func soak(t testbed.T, s settings) tally {
	r := newRig(t)
	devices := make([]*device, s.devices)
	for i := range devices {
		devices[i] = &device{rig: r, number: i, stored: map[string]bool{}, counted: map[string]uint16{}, random: rand.New(rand.NewPCG(s.seed, uint64(i)))}
	}
	for round := range rounds {
		failure := make(chan error, 1)
		length := s.duration / rounds
		if round == warmUp {
			length = max(length, shortestWarmUp)
		}
		go func() { failure <- playRound(devices, s, length) }()
		if time.Sleep(length / 2); round < warmUp {
			r.proxy.Upgrade()
		} else {
			r.reload(round)
		}
		if err := <-failure; err != nil {
			findings := r.proxy.Findings()
			for _, f := range findings[max(0, len(findings)-20):] {
				t.Logf("%s", f.Line)
			}
			t.Fatalf("round %d: %v", round+1, err)
		}
		switch {
		case round < warmUp:
			r.proxy.AwaitLog("the old process has ended", 1)
			r.trace(t, devices[0].clientID(passing))
			continue
		case round == warmUp:
			r.tally.warm = r.settle(t)
			r.tally.last = r.tally.warm
		default:
			r.tally.last = r.returnTo(t, r.tally.warm)
		}
		t.Logf("round %d of %d: %v", round+1, rounds, r.tally.last)
	}
	if err := r.tally.last.memoryWithin(r.tally.warm); err != nil {
		t.Fatalf("%v", err)
	}
	r.checkFindings(t)
	if strays := r.broker.strays.Load(); strays > 0 {
		t.Fatalf("%d connections brought the broker a first packet that no device may deliver", strays)
	}
	r.tally.compared, r.tally.traced = r.compared.Load(), r.traced.Load()
	return r.tally
}

func newRig(t testbed.T) *rig {
	ca := testbed.NewCA(t)
	certificate := ca.Server(t)
	r := &rig{
		plain: testbed.FreeAddr(t), secure: testbed.FreeAddr(t), admin: testbed.FreeAddr(t),
		tls: ca.ClientConfig(), broker: &switchboard{}, excused: map[[2]string]int{},
		tally: tally{played: map[string]int{}, faults: map[string]int{}},
	}
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	go r.broker.serve(listener)
	r.proxy = testbed.StartFamily(t, testbed.FamilyOptions{
		Config: fmt.Sprintf(config, r.plain, r.secure, listener.Addr(), certificate.CertFile, certificate.KeyFile, r.admin, t.TempDir()),
	})
	return r
}

func (r *rig) reload(count int) {
	r.proxy.Signal(syscall.SIGHUP)
	r.proxy.AwaitLog(`"message":"reloaded"`, count)
}

// trace follows a device until the proxy ends.
func (r *rig) trace(t testbed.T, name string) {
	response, err := http.Get("http://" + r.admin + "/trace?name=" + name)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("opening a trace: %v, %v", response, err)
	}
	t.Cleanup(func() { _ = response.Body.Close() })
	go func() { _, _ = io.Copy(&r.traced, response.Body) }()
}

// connectCounter counts the lines of a trace that show a CONNECT.
type connectCounter struct{ atomic.Int64 }

func (c *connectCounter) Write(lines []byte) (int, error) {
	c.Add(int64(bytes.Count(lines, []byte(`"CONNECT"`))))
	return len(lines), nil
}

// playRound lets the devices take turns at the set rate, and returns the first failure.
func playRound(devices []*device, s settings, length time.Duration) error {
	end := time.Now().Add(length)
	turns := time.NewTicker(time.Second / time.Duration(s.rate))
	defer turns.Stop()
	idle, failures := make(chan *device, len(devices)), make(chan error, len(devices))
	for _, d := range devices {
		idle <- d
	}
	var group sync.WaitGroup
	for turn := 0; len(failures) == 0 && ((<-turns.C).Before(end) || turn < len(scenarios)); turn++ {
		d := <-idle
		group.Go(func() {
			if err := d.play(pick(turn, d.random), end); err != nil {
				failures <- err
			}
			idle <- d
		})
	}
	group.Wait()
	close(failures)
	return <-failures
}

func (r *rig) count(s scenario) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally.played[s.name]++
	if s.finding != "" {
		r.tally.faults[s.finding]++
	}
}

func (r *rig) excuse(clientID string, rules ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rule := range rules {
		r.excused[[2]string{clientID, rule}]++
	}
}

// checkFindings wants one finding for each fault that was played, and no other but for what is excused.
func (r *rig) checkFindings(t testbed.T) {
	found := map[string]int{}
	for _, f := range r.proxy.Finish() {
		if trouble := [2]string{f.ClientID, f.Rule}; r.excused[trouble] > 0 {
			r.excused[trouble]--
			continue
		}
		key := f.Rule + " " + f.Action
		if r.tally.faults[key] == 0 {
			t.Fatalf("a finding that no fault accounts for: %s", f.Line)
		}
		found[key]++
	}
	if !maps.Equal(found, r.tally.faults) {
		t.Fatalf("the faults were %v, and the findings %v", r.tally.faults, found)
	}
}
