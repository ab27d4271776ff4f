package capture

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"time"
)

const (
	sectionMagic   = "\n\r\r\n"
	byteOrderMagic = 0x1a2b3c4d
	// blockFrame is what surrounds a block's body: its type, and its length twice.
	blockFrame    = 12
	maxInterfaces = 1 << 18
)

// The block types.
const (
	interfaceBlock      = 1
	obsoletePacketBlock = 2
	simplePacketBlock   = 3
	statisticsBlock     = 5
	enhancedPacketBlock = 6
	journalBlock        = 9
	secretsBlock        = 10
	customBlock         = 0x00000bad
	privateCustomBlock  = 0x40000bad
	sectionBlock        = 0x0a0d0d0a
)

// EvidenceComment starts the comment of an evidence file.
const EvidenceComment = "Evidence for the "

var errShortBlock = errors.New("a pcapng block is too short for its type")

// pcapng reads the format of that name.
type pcapng struct {
	in         *input
	notes      Annotations
	order      byteOrder
	interfaces []captureInterface
	// latest stands in for the time that a Simple Packet Block lacks.
	latest int64
	// evidence says that the section's comment is that of an evidence file.
	evidence bool
}

type captureInterface struct {
	link       LinkType
	snapLength uint32
	// perSecond is the resolution of its timestamps, and offset is added to them.
	perSecond uint64
	offset    int64
	dropped   uint64
}

func (p *pcapng) next(f *Frame) error {
	for {
		kind, body, err := p.block()
		if err != nil {
			return err
		}
		switch kind {
		case enhancedPacketBlock, obsoletePacketBlock:
			return p.packet(kind, body, f)
		case simplePacketBlock:
			return p.simplePacket(body, f)
		case sectionBlock:
			err = p.section(body)
		case interfaceBlock:
			err = p.describeInterface(body)
		case statisticsBlock:
			p.statistics(body)
		case secretsBlock:
			p.secrets(body)
		case customBlock, privateCustomBlock, journalBlock:
			p.in.records++
			p.notes.OtherRecord()
		}
		if err != nil {
			return err
		}
	}
}

func (p *pcapng) block() (kind uint32, body []byte, err error) {
	header, err := p.in.look(blockFrame)
	if err != nil {
		return 0, nil, err
	}
	if kind = p.order.u32(header); kind == sectionBlock {
		p.order.swapped = byteOrder{}.u32(header[8:]) != byteOrderMagic
	}
	size := p.order.u32(header[4:])
	unmarked := kind == sectionBlock && p.order.u32(header[8:]) != byteOrderMagic
	switch {
	case unmarked && header[blockFrame-1] == 0, size < blockFrame && allZero(header[5:]):
		p.in.discard(blockFrame)
		return 0, nil, errZeros
	case unmarked:
		return 0, nil, errors.New("a pcapng section has no byte-order mark")
	case size > maxRecord:
		return 0, nil, tooLarge("a pcapng block", size)
	case size < blockFrame || size%4 != 0:
		return 0, nil, fmt.Errorf("a pcapng block has the impossible length %d", size)
	}
	block, err := p.in.take(int(size))
	if err != nil {
		return 0, nil, err
	}
	if again := p.order.u32(block[size-4:]); again != size {
		if next, _ := p.in.peek(blockFrame); again == 0 || len(next) > 0 && allZero(next) {
			return 0, nil, errZeros
		}
		return 0, nil, errors.New("the two lengths of a pcapng block differ")
	}
	return kind, block[8 : size-4], nil
}

func (p *pcapng) section(body []byte) error {
	if len(body) < 16 {
		return errShortBlock
	}
	if major := p.order.u16(body[4:]); major != 1 {
		return fmt.Errorf("a pcapng section has version %d, and only 1 exists", major)
	}
	const commentOption = 1
	p.interfaces, p.evidence = p.interfaces[:0], false
	for code, value := range p.options(body[16:]) {
		if code == commentOption && bytes.HasPrefix(value, []byte(EvidenceComment)) {
			p.evidence = bytes.Contains(value, []byte(", written by mqttwarden "))
		}
	}
	return nil
}

func (p *pcapng) describeInterface(body []byte) error {
	const resolutionOption, offsetOption = 9, 14
	if len(body) < 8 {
		return errShortBlock
	}
	if len(p.interfaces) == maxInterfaces {
		return fmt.Errorf("a pcapng section has more than %d interfaces", maxInterfaces)
	}
	described := captureInterface{link: LinkType(p.order.u16(body)), snapLength: p.order.u32(body[4:]), perSecond: 1e6}
	for code, value := range p.options(body[8:]) {
		switch {
		case code == resolutionOption && len(value) == 1:
			if described.perSecond = ticksPerSecond(value[0]); described.perSecond == 0 {
				return fmt.Errorf("a pcapng interface has the impossible time resolution %#x", value[0])
			}
		case code == offsetOption && len(value) == 8:
			described.offset = int64(p.order.u64(value)) * int64(time.Second)
		}
	}
	p.interfaces = append(p.interfaces, described)
	return nil
}

// ticksPerSecond reads a power of two or of ten. It returns 0 for one that overflows.
func ticksPerSecond(resolution byte) uint64 {
	if resolution&0x80 != 0 {
		return 1 << (resolution &^ 0x80)
	}
	if resolution > 19 {
		return 0
	}
	ticks := uint64(1)
	for range resolution {
		ticks *= 10
	}
	return ticks
}

func (i *captureInterface) nanoseconds(ticks uint64) int64 {
	switch i.perSecond {
	case 1e6:
		return i.offset + int64(ticks*1000)
	case 1e9:
		return i.offset + int64(ticks)
	}
	high, low := bits.Mul64(ticks%i.perSecond, 1e9)
	fraction, _ := bits.Div64(high, low, i.perSecond)
	return i.offset + int64(ticks/i.perSecond*1e9+fraction)
}

func (p *pcapng) packet(kind uint32, body []byte, f *Frame) error {
	const fixed = 20
	if len(body) < fixed {
		return errShortBlock
	}
	id := p.order.u32(body)
	if kind == obsoletePacketBlock {
		id = uint32(p.order.u16(body))
	}
	if id >= uint32(len(p.interfaces)) {
		return fmt.Errorf("a frame names interface %d, which the pcapng does not describe", id)
	}
	captured := p.order.u32(body[12:])
	if captured > uint32(len(body)-fixed) {
		return fmt.Errorf("a frame claims %d bytes in a pcapng block of %d", captured, len(body)+blockFrame)
	}
	on := &p.interfaces[id]
	p.latest = on.nanoseconds(uint64(p.order.u32(body[4:]))<<32 | uint64(p.order.u32(body[8:])))
	*f = Frame{
		Data: body[fixed : fixed+captured], Missing: cutOff(captured, p.order.u32(body[16:])),
		Link: on.link, Time: p.latest,
	}
	return nil
}

func (p *pcapng) simplePacket(body []byte, f *Frame) error {
	if len(body) < 4 {
		return errShortBlock
	}
	if len(p.interfaces) == 0 {
		return errors.New("a frame comes before the pcapng describes an interface")
	}
	on, original := &p.interfaces[0], p.order.u32(body)
	captured := min(original, uint32(len(body)-4))
	if on.snapLength > 0 {
		captured = min(captured, on.snapLength)
	}
	*f = Frame{Data: body[4 : 4+captured], Missing: cutOff(captured, original), Link: on.link, Time: p.latest}
	return nil
}

// statistics passes on the drops that the capturing program counted. Its counts are running totals.
func (p *pcapng) statistics(body []byte) {
	const fixed, interfaceDrops, systemDrops = 12, 5, 7
	if len(body) < fixed || p.order.u32(body) >= uint32(len(p.interfaces)) {
		return
	}
	total := uint64(0)
	for code, value := range p.options(body[fixed:]) {
		if (code == interfaceDrops || code == systemDrops) && len(value) == 8 {
			total += p.order.u64(value)
		}
	}
	if on := &p.interfaces[p.order.u32(body)]; total > on.dropped {
		p.notes.Dropped(total - on.dropped)
		on.dropped = total
	}
}

func (p *pcapng) secrets(body []byte) {
	const fixed, tlsKeyLog = 8, 0x544c534b
	if len(body) >= fixed && p.order.u32(body) == tlsKeyLog {
		p.notes.Secrets(body[fixed:][:min(p.order.u32(body[4:]), uint32(len(body)-fixed))])
	}
}

// options yields a block's options, as far as they are whole.
func (p *pcapng) options(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(data) >= 4 {
			code, size := p.order.u16(data), int(p.order.u16(data[2:]))
			if code == 0 || 4+size > len(data) || !yield(code, data[4:4+size]) {
				return
			}
			data = data[min(4+(size+3)&^3, len(data)):]
		}
	}
}
