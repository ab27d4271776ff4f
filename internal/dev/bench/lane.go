package main

import (
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// workload describes legal MQTT 3.1.1 traffic at QoS 1, from devices to an acking broker.
type workload struct {
	connections int
	// window is how many messages a device sends before it needs an ack.
	window int
	// withheld is how many more messages the broker leaves unacknowledged at all times.
	withheld int
	payload  int
	// room is for connections that are added later.
	room int
	// equal repeats one payload; otherwise no two on a connection are the same.
	equal bool
	// churn opens a connection for each message.
	churn bool
	// lasting asks the broker to keep the session.
	lasting bool
	tls     bool
	// websocket is for mqttwarden only: the others would not open the frames.
	websocket bool
	// every is how often a device sends. At 0 it does as soon as it has its acks.
	every time.Duration
	// timed records each round trip.
	timed bool
	// flood is what one more client does meanwhile, if it is not nil.
	flood *flood
}

// lane is one program under test, between devices and a broker of its own.
type lane struct {
	t       testbed.T
	work    workload
	program program
	process *testbed.Process
	addr    string
	tls     *tls.Config
	broker  net.Listener
	devices []*device
	// floodAddr is addr, unless the flood needs a WebSocket listener.
	floodAddr string
	// newNames gives each connection a client identifier that no other had.
	newNames bool
	// costs holds the CPU nanoseconds for each message, slice by slice.
	costs []float64
	// charged is the CPU time that slices have been charged with, or that came before them.
	charged time.Duration
}

func newLanes(t testbed.T, s settings, work workload) (lanes []*lane) {
	for _, p := range programs {
		lanes = append(lanes, newLane(t, s, p, work))
	}
	return lanes
}

func newLane(t testbed.T, s settings, p program, work workload) *lane {
	l := &lane{t: t, work: work, program: p, broker: testbed.Local.Listen(t, "127.0.0.1:0")}
	go serveBroker(l.broker, work)
	l.addr = l.broker.Addr().String()
	if p != direct {
		l.start(s)
	}
	t.Cleanup(l.hangUp)
	for range work.connections {
		l.addDevice()
	}
	return l
}

func (l *lane) addDevice() *device {
	d := newDevice(l, len(l.devices))
	l.devices = append(l.devices, d)
	if !l.work.churn {
		l.check(d.connect())
	}
	return d
}

// alternate gives each lane a slice in turn, and rotates who goes first.
func (s settings) alternate(lanes []*lane) {
	for _, l := range lanes {
		l.load(s.warmUp)
		for _, d := range l.devices {
			d.roundTrips = nil
		}
	}
	for round := range s.slices {
		for i := range lanes {
			lanes[(round+i)%len(lanes)].measureSlice(s.slice)
		}
	}
	for _, l := range lanes {
		l.finish()
	}
}

// measureSlice charges a slice with all the CPU time since the one before, so that work which a
// program puts off, such as collecting garbage, counts too.
func (l *lane) measureSlice(length time.Duration) {
	if l.program == direct {
		l.load(length)
		return
	}
	if l.costs == nil {
		l.charged = l.process.CPU()
	}
	messages := l.load(length)
	used := l.process.CPU()
	l.costs = append(l.costs, float64(used-l.charged)/float64(messages))
	l.charged = used
}

// load runs every device for a time, and at least once, and returns how many messages were acknowledged.
func (l *lane) load(length time.Duration) (messages int) {
	until := time.Now().Add(length)
	errs := make([]error, len(l.devices))
	var group sync.WaitGroup
	for i, d := range l.devices {
		d.acked = 0
		group.Go(func() { errs[i] = d.run(until) })
	}
	group.Wait()
	l.check(errors.Join(errs...))
	for _, d := range l.devices {
		messages += d.acked
	}
	return messages
}

// roundTrips returns those of all devices, since the warm-up.
func (l *lane) roundTrips() (all []time.Duration) {
	for _, d := range l.devices {
		all = append(all, d.roundTrips...)
	}
	return all
}

// finish ends the lane. The traffic is legal, so a finding means that something else was measured.
func (l *lane) finish() {
	if l.program != direct {
		l.process.Stop()
	}
	l.hangUp()
	if l.program != warden {
		return
	}
	if findings := testbed.ParseFindings(l.t, l.process.Stdout()); len(findings) > 0 {
		l.t.Fatalf("legal traffic earned %d findings, first %s", len(findings), findings[0].Line)
	}
}

func (l *lane) hangUp() {
	for _, d := range l.devices {
		if d.conn != nil {
			_ = d.conn.Close()
		}
	}
}

func (l *lane) check(err error) {
	if err != nil {
		l.t.Fatalf("through %s: %.500v", l.program, err)
	}
}
