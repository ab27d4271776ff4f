package store

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
)

const (
	probeInterval = 5 * time.Second
	// probeKeys bounds the search for a key on each member. It all but surely finds one with ten slots.
	probeKeys = 16384
)

// probe runs the session script on each member that holds sessions. A beat reaches only the member with
// the roster, so without this the store would count as up while the others fail.
func (r *redis) probe(ctx context.Context) error {
	if time.Since(r.probed) < probeInterval {
		return nil
	}
	keys, err := r.keyOfEachMember(ctx)
	if err != nil {
		return err
	}
	var commands []valkey.Completed
	for _, key := range keys {
		// A claim that lives for no time leaves nothing behind.
		commands = append(commands, r.eval(sessionScript, key, []string{strconv.Itoa(int(handover.Claim)), "1", "1", "0"}))
	}
	for _, result := range r.client.DoMulti(ctx, commands...) {
		if err := result.Error(); err != nil {
			return err
		}
	}
	r.probed = time.Now()
	return nil
}

// probeKey is no session's, since those are named in hexadecimal.
func (r *redis) probeKey(n int) string { return r.sessionKey("probe " + strconv.Itoa(n)) }

func (r *redis) keyOfEachMember(ctx context.Context) (keys []string, err error) {
	if r.client.Mode() != valkey.ClientModeCluster {
		return []string{r.probeKey(0)}, nil
	}
	members, err := r.slotsByMember(ctx)
	for n := 0; len(members) > 0 && n < probeKeys; n++ {
		key := r.probeKey(n)
		command := r.eval("", key, nil)
		for member, ranges := range members {
			for _, slots := range ranges {
				if slot := int64(command.Slot()); slots.first <= slot && slot <= slots.last {
					keys = append(keys, key)
					delete(members, member)
				}
			}
		}
	}
	return keys, err
}

type slotRange struct{ first, last int64 }

// slotsByMember leaves out replicas, which a healthy cluster can do without.
func (r *redis) slotsByMember(ctx context.Context) (map[string][]slotRange, error) {
	rows, err := r.client.Do(ctx, r.client.B().ClusterSlots().Build()).ToArray()
	if err != nil {
		return nil, fmt.Errorf("asking for the cluster's members: %w", err)
	}
	members := map[string][]slotRange{}
	for _, row := range rows {
		// A row has the first slot, the last, and the primary's host, port and name.
		if fields, _ := row.ToArray(); len(fields) >= 3 {
			first, _ := fields[0].AsInt64()
			last, _ := fields[1].AsInt64()
			primary := fields[2].String()
			members[primary] = append(members[primary], slotRange{first, last})
		}
	}
	return members, nil
}
