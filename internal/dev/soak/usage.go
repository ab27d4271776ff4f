package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

const mib = 1 << 20

// usage is what the proxy holds while no device is connected.
type usage struct {
	goroutines, descriptors int
	// heapGoal is the size at which the next collection starts, which follows the live heap.
	resident, heapGoal int
}

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %.1f MiB resident, heap goal %.1f MiB",
		u.goroutines, u.descriptors, float64(u.resident)/mib, float64(u.heapGoal)/mib)
}

// memoryWithin allows for the garbage collector's sawtooth and for what the buffer pools hold.
func (u usage) memoryWithin(warm usage) error {
	const slack = 12 * mib
	if u.resident > warm.resident+slack || u.heapGoal > warm.heapGoal+slack {
		return fmt.Errorf("memory grew by over %d MiB: from %v to %v", slack/mib, warm, u)
	}
	return nil
}

func (r *rig) measure(t testbed.T) usage {
	u := usage{descriptors: testbed.Descriptors(t, r.proxy.Newest())}
	u.resident, _ = testbed.Resident(r.proxy.Newest())
	metrics, err := scrape("http://" + r.admin + "/metrics")
	if err != nil {
		t.Fatalf("reading the metrics: %v", err)
	}
	u.goroutines, u.heapGoal = int(metrics["go_goroutines"]), int(metrics["go_memstats_next_gc_bytes"])
	if u.goroutines == 0 || u.heapGoal == 0 {
		t.Fatalf("the metrics lack those of the Go runtime")
	}
	return u
}

// settle takes the lowest count of descriptors in a few readings, since the last closes add to some. Of goroutines it
// takes the median: a scrape counts its own, and a rare one that misses some would set a mark that is hard to meet again.
func (r *rig) settle(t testbed.T) (u usage) {
	var goroutines, descriptors []int
	for range 11 {
		time.Sleep(50 * time.Millisecond)
		u = r.measure(t)
		goroutines, descriptors = append(goroutines, u.goroutines), append(descriptors, u.descriptors)
	}
	slices.Sort(goroutines)
	u.goroutines, u.descriptors = goroutines[len(goroutines)/2], slices.Min(descriptors)
	return u
}

// returnTo waits until the proxy has no more goroutines and descriptors than it had.
func (r *rig) returnTo(t testbed.T, warm usage) usage {
	deadline := time.Now().Add(testbed.Patience)
	for ; ; time.Sleep(20 * time.Millisecond) {
		u := r.measure(t)
		if u.goroutines <= warm.goroutines && u.descriptors <= warm.descriptors {
			return u
		}
		if time.Now().After(deadline) {
			t.Fatalf("with no connection open the proxy holds %v; after warm-up it held %v", u, warm)
		}
	}
}

func scrape(url string) (map[string]float64, error) {
	client := http.Client{Timeout: testbed.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	metrics := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		metrics[name], _ = strconv.ParseFloat(value, 64)
	}
	return metrics, err
}
