package subs

import (
	"bytes"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// Legal filters can make one topic match thousands of branches, and a Topic Alias can stand for 64 kB.
// So a search gets steps in proportion to its packet, and gives up when they are spent. A step is one
// node, or stepBytes of text.
const (
	baseSteps    = 96
	stepsPerByte = 2
	stepBytes    = 16
)

// Query says what to look for in a Table.
type Query struct {
	Topic []byte
	// HeaderSize is what the packet has on the wire ahead of its payload.
	HeaderSize int
	// HideDollar keeps a leading wildcard from matching a leading $.
	HideDollar bool
	// AnyCase lets an ASCII letter match in either case.
	AnyCase bool
}

type topicSearch struct {
	Query
	table *filterTable
	// left is in bytes of text.
	left int
}

// Match visits the subscriptions that match a topic, and reports whether it came to the end.
func (t *filterTable) Match(q Query, visit func(Subscription)) (complete bool) {
	s := topicSearch{Query: q, table: t, left: q.allowance() - len(q.Topic)}
	if s.left < 0 || len(t.list) == 0 {
		return s.left >= 0
	}
	s.branch(0, 0, !q.HideDollar || len(q.Topic) == 0 || q.Topic[0] != '$', visit)
	work.Count((q.allowance() - s.left) / stepBytes)
	return s.left >= 0
}

func (q *Query) allowance() int {
	const largestTopic = 1 << 16
	return (baseSteps + stepsPerByte*min(q.HeaderSize, largestTopic)) * stepBytes
}

// branch tries the children of a node whose key has matched the topic up to at. One past the topic's
// end, the key has a separator more than the topic, and only # may follow.
func (s *topicSearch) branch(n uint32, at int, wildcards bool, visit func(Subscription)) {
	var room [4]byte
	next := room[:0]
	if wildcards {
		next = append(next, '#', '+')
	}
	if at == len(s.Topic) {
		next = append(next, patternEnd, '/')
	} else if at < len(s.Topic) && packet.IsLiteral(s.Topic[at]) {
		// A wildcard in the topic must not be looked up too: each such level would double the work.
		if next = append(next, s.Topic[at]); s.AnyCase && isLetter(s.Topic[at]) {
			next = append(next, s.Topic[at]^caseBit)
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
func (s *topicSearch) follow(n uint32, at int, visit func(Subscription)) {
	s.left -= stepBytes
	label, topic := s.table.text(s.table.nodes[n].label), s.Topic
	for _, b := range label {
		s.left--
		switch {
		case b == '#', b == patternEnd && at == len(topic):
			s.visitAll(n, visit)
			return
		case b == patternEnd, at > len(topic), s.left < 0:
			return
		case b == '+':
			level, _, _ := bytes.Cut(topic[at:], []byte("/"))
			at, s.left = at+len(level), s.left-len(level)
		case at == len(topic):
			if b != '/' {
				return
			}
			at++
		case topic[at] == b, s.AnyCase && isLetter(b) && topic[at] == b^caseBit:
			at++
		default:
			return
		}
	}
	s.branch(n, at, label[len(label)-1] == '/', visit)
}

// visitAll visits the keys that start with that of a node. They differ only in their share prefixes.
func (s *topicSearch) visitAll(n uint32, visit func(Subscription)) {
	node := &s.table.nodes[n]
	if node.entry != 0 {
		visit(s.table.list[node.entry-1])
	}
	s.visitSiblings(node.child, visit)
}

func (s *topicSearch) visitSiblings(n uint32, visit func(Subscription)) {
	if n == 0 || s.left < 0 {
		return
	}
	s.left -= stepBytes
	s.visitAll(n, visit)
	for _, sibling := range s.table.nodes[n].siblings {
		s.visitSiblings(sibling, visit)
	}
}
