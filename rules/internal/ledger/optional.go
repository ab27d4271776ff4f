package ledger

import "unsafe"

// optional holds what an idle or well-behaved sender has no need of, in one word until it is written.
type optional[T any] struct{ value *T }

// get returns a copy, which is zero if nothing was written.
func (o optional[T]) get() (value T) {
	if o.value != nil {
		return *o.value
	}
	return value
}

// need returns it for writing.
func (o *optional[T]) need() *T {
	if o.value == nil {
		o.value = new(T)
	}
	return o.value
}

func (o optional[T]) memory() int {
	if o.value == nil {
		return 0
	}
	return int(unsafe.Sizeof(*o.value))
}
