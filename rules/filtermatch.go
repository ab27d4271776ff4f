package rules

import "bytes"

// Legal filters can make one topic match thousands of branches, and a Topic Alias can stand for 64 kB.
// So a search gets steps in proportion to its packet, and gives up when they are spent. A step is one
// node, or stepBytes of text.
const (
	baseSteps    = 96
	stepsPerByte = 2
	stepBytes    = 16
)

// topicQuery says what to look for in a filterTable.
type topicQuery struct {
	topic []byte
	// headerSize is what the packet has on the wire ahead of its payload.
	headerSize int
	// hideDollar keeps a leading wildcard from matching a leading $.
	hideDollar bool
	// anyCase lets an ASCII letter match in either case.
	anyCase bool
}

type topicSearch struct {
	topicQuery
	table *filterTable
	// left is in bytes of text.
	left int
}

// match visits the subscriptions that match a topic, and reports whether it came to the end.
func (t *filterTable) match(q topicQuery, visit func(*subscription)) (complete bool) {
	s := topicSearch{topicQuery: q, table: t, left: q.allowance() - len(q.topic)}
	if s.left < 0 || len(t.list) == 0 {
		return s.left >= 0
	}
	s.branch(0, 0, !q.hideDollar || len(q.topic) == 0 || q.topic[0] != '$', visit)
	countWork((q.allowance() - s.left) / stepBytes)
	return s.left >= 0
}

func (q *topicQuery) allowance() int {
	const largestTopic = 1 << 16
	return (baseSteps + stepsPerByte*min(q.headerSize, largestTopic)) * stepBytes
}

// branch tries the children of a node whose key has matched the topic up to at. One past the topic's
// end, the key has a separator more than the topic, and only # may follow.
func (s *topicSearch) branch(n uint32, at int, wildcards bool, visit func(*subscription)) {
	var room [4]byte
	next := room[:0]
	if wildcards {
		next = append(next, '#', '+')
	}
	if at == len(s.topic) {
		next = append(next, patternEnd, '/')
	} else if at < len(s.topic) && byteTraits[s.topic[at]]&(hasWildcard|hasNUL) == 0 {
		// A wildcard in the topic must not be looked up too: each such level would double the work.
		if next = append(next, s.topic[at]); s.anyCase && isLetter(s.topic[at]) {
			next = append(next, s.topic[at]^caseBit)
		}
	}
	for _, first := range next {
		if child := *s.table.childLink(n, first); child != 0 && s.left >= 0 {
			s.follow(child, at, visit)
		}
	}
}

const caseBit = 'a' - 'A'

func isLetter(b byte) bool { return 'a' <= b|caseBit && b|caseBit <= 'z' }

// follow matches a node's label from at, and goes on below it.
func (s *topicSearch) follow(n uint32, at int, visit func(*subscription)) {
	s.left -= stepBytes
	label, topic := s.table.text(s.table.nodes[n].label), s.topic
	for _, b := range label {
		s.left--
		switch {
		case b == '#', b == patternEnd && at == len(topic):
			s.visitAll(n, visit)
			return
		case b == patternEnd, at > len(topic), s.left < 0:
			return
		case b == '+':
			level, _, _ := bytes.Cut(topic[at:], levelSeparator)
			at, s.left = at+len(level), s.left-len(level)
		case at == len(topic):
			if b != '/' {
				return
			}
			at++
		case topic[at] == b, s.anyCase && isLetter(b) && topic[at] == b^caseBit:
			at++
		default:
			return
		}
	}
	s.branch(n, at, label[len(label)-1] == '/', visit)
}

// visitAll visits the keys that start with that of a node. They differ only in their share prefixes.
func (s *topicSearch) visitAll(n uint32, visit func(*subscription)) {
	node := &s.table.nodes[n]
	if node.entry != 0 {
		visit(&s.table.list[node.entry-1])
	}
	s.visitSiblings(node.child, visit)
}

func (s *topicSearch) visitSiblings(n uint32, visit func(*subscription)) {
	if n == 0 || s.left < 0 {
		return
	}
	s.left -= stepBytes
	s.visitAll(n, visit)
	for _, sibling := range s.table.nodes[n].siblings {
		s.visitSiblings(sibling, visit)
	}
}
