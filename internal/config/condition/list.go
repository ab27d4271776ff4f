package condition

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"regexp"
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// List is a set of names. It takes 10 bytes for each beside its text, and holds no pointer for the collector to follow.
type List struct {
	// text has each name behind its length.
	text []byte
	// slots is a hash table, half full, of offsets into text. They count from 1.
	slots []uint32
	seed  maphash.Seed
	count int
	// blank says that its file has not even a comment.
	blank bool
	// networks is set once an expression has used the names as such.
	networks *networks
}

// listBuilder gathers the names of a List.
type listBuilder struct {
	text  []byte
	count int
}

func (b *listBuilder) add(name string) {
	b.text = append(binary.AppendUvarint(b.text, uint64(len(name))), name...)
	b.count++
}

func (b *listBuilder) list() *List {
	l := &List{text: slices.Clone(b.text), slots: make([]uint32, 2*b.count+1), seed: maphash.MakeSeed()}
	for offset := 0; offset < len(l.text); {
		name, next := l.nameAt(offset)
		if slot := l.slotOf(string(name)); *slot == 0 {
			*slot = uint32(offset + 1)
			l.count++
		}
		offset = next
	}
	return l
}

// NewList returns the list of these names.
func NewList(names []string) *List {
	var b listBuilder
	for _, name := range names {
		b.add(name)
	}
	return b.list()
}

var listName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// ValidateListName reports what keeps an expression from naming a list so.
func ValidateListName(name string) error {
	if !listName.MatchString(name) || slices.Contains([]string{"in", "true", "false", "null"}, name) {
		return hint.With(errors.New("an expression could not name this list"), "use letters, digits and underscores, as in known_ids")
	}
	return nil
}

// Len counts the different names.
func (l *List) Len() int { return l.count }

// Bytes is the memory that the list holds. Ask once the expressions are compiled, since in_network adds to it.
func (l *List) Bytes() int {
	bytes := cap(l.text) + 4*len(l.slots)
	if l.networks != nil {
		bytes += l.networks.prefixes.Bytes()
	}
	return bytes
}

func (l *List) nameAt(offset int) (name []byte, next int) {
	size, width := binary.Uvarint(l.text[offset:])
	next = offset + width + int(size)
	return l.text[offset+width : next], next
}

// slotOf returns the slot that holds a name, or the empty one where it belongs.
func (l *List) slotOf(name string) *uint32 {
	for i := maphash.String(l.seed, name); ; i++ {
		i %= uint64(len(l.slots))
		slot := &l.slots[i]
		if *slot == 0 {
			return slot
		}
		if held, _ := l.nameAt(int(*slot - 1)); string(held) == name {
			return slot
		}
	}
}

func (l *List) has(name string) bool { return *l.slotOf(name) != 0 }

// names yields each name once, in the order given.
func (l *List) names(yield func(string) bool) {
	for offset := 0; offset < len(l.text); {
		name, next := l.nameAt(offset)
		if text := string(name); int(*l.slotOf(text)) == offset+1 && !yield(text) {
			return
		}
		offset = next
	}
}

func (l *List) asNetworks() (_ *networks, err error) {
	if l.networks == nil {
		l.networks, err = parseNetworks(l.names)
	}
	return l.networks, err
}
