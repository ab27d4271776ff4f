package budget

// MapEntryBytes is what a small entry takes, with the slack of its map.
const MapEntryBytes = 48

// Part is a kind of memory that can be freed by itself.
type Part uint8

// The parts.
const (
	HistoryPart Part = iota
	ExchangesPart
	SubscriptionsPart
	AliasesPart
	PacketPart
	HeldPart
	CountsPart
	NamesPart
	OriginalsPart
	Parts
)

// Usage is the memory of one User, in bytes.
type Usage [Parts]int

// Total adds the parts up. It runs at the end of each call, where a loop would cost twice as much.
func (u *Usage) Total() int {
	return u[HistoryPart] + u[ExchangesPart] + u[SubscriptionsPart] + u[AliasesPart] +
		u[PacketPart] + u[HeldPart] + u[CountsPart] + u[NamesPart] + u[OriginalsPart]
}

// Largest returns the part to free first.
func (u *Usage) Largest() (largest Part) {
	for p, bytes := range u {
		if bytes > u[largest] {
			largest = Part(p)
		}
	}
	return largest
}
