package main

import (
	"crypto/tls"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// rounds divides the run. All connections end after each, and the first is the warm-up.
const rounds = 10

const config = `mode: enforce
listeners:
  - listen: %[1]s
    upstream: %[3]s
  - listen: mqtts://%[2]s
    upstream: %[3]s
    tls: {cert: %[4]q, key: %[5]q}
`

// rig is the proxy with all that stands around it. Plain TCP and TLS take different paths through it.
type rig struct {
	proxy                *testbed.Proxy
	plain, secure, admin string
	tls                  *tls.Config
	broker               *switchboard

	compared atomic.Int64
	mu       sync.Mutex
	tally    tally
}

// tally counts what was done.
type tally struct {
	// played counts connections by scenario, and faults the findings due by rule and action.
	played, faults map[string]int
	compared       int64
	warm, last     usage
}

func (y tally) String() string {
	return fmt.Sprintf("Passed. Bytes compared: %d\nScenarios: %v\nFindings: %v\nAfter warm-up: %v\nAt the end:    %v",
		y.compared, y.played, y.faults, y.warm, y.last)
}

func soak(t testbed.T, s settings) tally {
	r := newRig(t)
	devices := make([]*device, s.devices)
	for i := range devices {
		devices[i] = &device{rig: r, number: i, random: rand.New(rand.NewPCG(s.seed, uint64(i)))}
	}
	for round := range rounds {
		if err := playRound(devices, s); err != nil {
			t.Fatalf("round %d: %v", round+1, err)
		}
		if round == 0 {
			r.tally.warm = r.settle(t)
			r.tally.last = r.tally.warm
		} else {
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
	r.tally.compared = r.compared.Load()
	return r.tally
}

func newRig(t testbed.T) *rig {
	ca := testbed.NewCA(t)
	certificate := ca.Server(t)
	r := &rig{
		plain: testbed.FreeAddr(t), secure: testbed.FreeAddr(t), admin: testbed.FreeAddr(t),
		tls: ca.ClientConfig(), broker: &switchboard{},
		tally: tally{played: map[string]int{}, faults: map[string]int{}},
	}
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	go r.broker.serve(listener)
	r.proxy = testbed.StartProxy(t, testbed.ProxyOptions{
		Addr: r.secure, Args: []string{"--admin", r.admin},
		Config: fmt.Sprintf(config, r.plain, r.secure, listener.Addr(), certificate.CertFile, certificate.KeyFile),
	})
	r.proxy.AwaitPort(testbed.Local, r.admin)
	return r
}

// playRound lets the devices take turns at the set rate, and returns the first failure.
func playRound(devices []*device, s settings) error {
	end := time.Now().Add(s.duration / rounds)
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

// checkFindings wants one finding for each fault that was played, and no other.
func (r *rig) checkFindings(t testbed.T) {
	found := map[string]int{}
	for _, f := range r.proxy.Finish() {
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
