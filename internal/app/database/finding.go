package database

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Finding is a finding with its device, and the packets that followed it.
type Finding struct {
	*format.Event
	// Device is a devices.Device's ID.
	Device string
	// Accepted says that a broker had accepted the connection.
	Accepted bool
	Sequel   []rules.Summary
}

// maxPackedBytes is far above any trail. It keeps a damaged length from being allocated.
const maxPackedBytes = 64 << 20

type packets struct{ Trail, Sequel []rules.Summary }

func (f *Finding) packPackets() []byte {
	if len(f.Trail) == 0 {
		return nil
	}
	numbers := digestNumbers{0: 0}
	text, err := json.Marshal(packets{numbers.replace(f.Trail), numbers.replace(f.Sequel)})
	if err != nil {
		return nil // only a time beyond the year 9999 fails, and the finding is worth more than its diagram
	}
	return s2.Encode(nil, text)
}

func (f *Finding) unpackPackets(packed []byte) error {
	if len(packed) == 0 {
		return nil
	}
	if size, err := s2.DecodedLen(packed); err == nil && size > maxPackedBytes {
		return fmt.Errorf("a trail claims %d bytes", size)
	}
	text, err := s2.Decode(nil, packed)
	if err != nil {
		return err
	}
	var p packets
	err = json.Unmarshal(text, &p)
	f.Trail, f.Sequel = p.Trail, p.Sequel
	return err
}

// digestNumbers counts digests 1, 2, 3, so that equal ones stay equal and no hash of a payload or a password is stored.
type digestNumbers map[uint64]uint64

func (n digestNumbers) replace(trail []rules.Summary) []rules.Summary {
	trail = slices.Clone(trail)
	for i := range trail {
		digests := []*uint64{&trail[i].Content}
		if trail[i].Connect != nil {
			c := new(*trail[i].Connect)
			trail[i].Connect, digests = c, append(digests, &c.Will, &c.Credentials, &c.Options, &c.Password)
		}
		for _, digest := range digests {
			if _, known := n[*digest]; !known {
				n[*digest] = uint64(len(n))
			}
			*digest = n[*digest]
		}
	}
	return trail
}
