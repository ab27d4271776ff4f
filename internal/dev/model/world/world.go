package world

import "time"

// tick is the period of the client's and the broker's timers.
const tick = 200 * time.Millisecond

// topics lists what the client publishes on, and then the broker. The long ones test small limits.
var topics = [2][]string{
	{"up/a", "up/b/a-name-too-long-for-a-tiny-header-limit"},
	{"down/a", "down/b/a-name-too-long-for-a-tiny-header-limit"},
}

type world struct {
	Agenda
	Dice
	History
	client client
	broker broker
	links  []*link

	// latency is that of each side's hop to the inspector, and linkLife the mean life of the client's.
	latency  [2]time.Duration
	linkLife time.Duration
	// linger is how long the inspector keeps a connection that one side has closed.
	linger time.Duration

	values, messages int
}

// Simulate returns the history of a seed.
func Simulate(seed uint64, options Options) *History {
	w := &world{Dice: NewDice(seed, 0)}
	w.History = History{Options: options, Seed: seed, Version: Pick[uint8](w.Dice, 3, 4, 4, 5, 5), Events: make([]Event, 0, 256)}
	w.latency = [2]time.Duration{w.Millis(1, Pick(w.Dice, 10., 80, 300)), w.Millis(0.1, Pick(w.Dice, 1., 1, 40))}
	w.linkLife = w.Millis(1500, 6000)
	w.linger = w.Millis(500, 10_000)
	w.values = 2 + w.IntN(2)
	w.client.start(w)
	w.broker.start(w)
	w.publishNowAndThen(Client, w.client.publish)
	if w.client.subscribes {
		w.publishNowAndThen(Broker, w.broker.publish)
	}
	if options.Failing {
		w.failNodes()
	}
	w.every(tick, func() {
		w.client.tick()
		w.broker.tick()
	})
	w.Run(Length)
	return &w.History
}

func (w *world) every(period time.Duration, do func()) {
	var again func()
	again = func() {
		do()
		w.After(period, again)
	}
	w.After(period, again)
}

// publishNowAndThen plays the application behind a side.
func (w *world) publishNowAndThen(side Side, publish func(Content)) {
	pace := w.Millis(400, 2500)
	levels := Pick(w.Dice, []uint8{1}, []uint8{1}, []uint8{2}, []uint8{1, 2}, []uint8{0, 1, 2})
	names := topics[side][:Pick(w.Dice, 1, 1, 2)]
	retain := side == Client && w.Chance(10)
	var burst func()
	burst = func() {
		if w.Now > Busy {
			return
		}
		for range Pick(w.Dice, 1, 1, 1, 2, 3) {
			publish(Content{Topic: Pick(w.Dice, names...), Payload: w.payload(), QoS: Pick(w.Dice, levels...), Retain: retain})
		}
		w.After(w.Around(pace), burst)
	}
	w.After(w.Around(pace), burst)
}

func (w *world) payload() int {
	if w.Unique {
		w.values++
		return w.values
	}
	return w.IntN(w.values)
}

// failNodes replaces a node now and then, which ends its connections.
func (w *world) failNodes() {
	for range Pick(w.Dice, 0, 1, 1, 2) {
		node, kind := w.IntN(w.Nodes), Pick(w.Dice, Crash, Restart)
		w.At(w.Millis(0, float64(Busy.Milliseconds())), func() {
			for _, l := range w.links {
				if w.Conns[l.number].Node == node {
					l.abort(kind == Restart)
				}
			}
			w.Events = append(w.Events, Event{At: w.Now, Kind: kind, Conn: node})
		})
	}
}

func (w *world) endpoint(side Side) endpoint {
	if side == Client {
		return &w.client
	}
	return &w.broker
}
