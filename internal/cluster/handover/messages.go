// Package handover decides when a session record in a shared store is current: when no connection
// on any node can have used the session since the record was written.
//
// Every CONNECT claims its session with an epoch, its time on the server's clock. Every node
// publishes a mark: all its connections from before that time are claimed. A record is current for
// a claim when
//
//   - the marks of all nodes have passed the claim, so no earlier claim is still on its way;
//   - the claim just before this one wrote the record;
//   - each of the two claims began for sure after the one that it followed, and so did any since;
//   - the record's connection began after the last break: a lost claim, an error that may hide
//     lost writes, a step of the clock, or a node that vanished.
//
// The package does no I/O and reads no clock, so a simulation can run it.
package handover

// Stamp is a time on the server's clock, in microseconds.
type Stamp int64

// Kind says what an Op does to the Row of its session.
type Kind uint8

// The kinds of Op. Memory.Apply defines them.
const (
	Claim Kind = iota
	Read
	Release
)

// Op is one atomic step on one session.
type Op struct {
	Kind Kind
	Key  string
	// Epoch is the least epoch that a Claim may get, or the epoch of the owner in a Release. In a
	// Read it names the record that the node already has.
	Epoch Stamp
	// Opened is the earliest that the connection of a Claim or Release can have begun.
	Opened Stamp
	// Record is what a Release writes. nil keeps the old one.
	Record []byte
}

// Row is what the server keeps for a session, and its answer to an Op.
type Row struct {
	// Epoch is that of the last claim. Previous is what it was before this Op.
	Epoch, Previous Stamp
	// Muddled is the epoch of the last claim that may be older than the one that it followed.
	Muddled Stamp
	// Written is the epoch of the last release.
	Written Stamp
	// Opened is the earliest that the writer's connection can have begun, or 0 if it does not vouch
	// for the record.
	Opened Stamp
	Record []byte
}

// Beat is a node's report to the others.
type Beat struct {
	Node string
	Mark Stamp
	// Highest is the highest Mark that the node has ever had. It lies ahead if the clock was set back.
	Highest Stamp
	// Broken says that claims or writes may have been lost.
	Broken bool
	// Leave signs the node off.
	Leave bool
	// Evict names the nodes whose lease has run out.
	Evict []string
	// Ask, if not 0, is to reach the other nodes' Node.Ask. It only saves time.
	Ask Stamp
}

// Member is a node as the server lists it.
type Member struct {
	Node string
	Mark Stamp
	Left bool
}

// Roster is the answer to a Beat.
type Roster struct {
	Now Stamp
	// Since is the time of the last break.
	Since   Stamp
	Members []Member
}

// Request is one exchange with the server. The Beat must not be sent unless all Ops have succeeded.
type Request struct {
	Ops  []Op
	Beat Beat
}

// Reply answers a Request, with a Row for each Op.
type Reply struct {
	Rows   []Row
	Roster Roster
}
