package store

import (
	"cmp"
	"errors"

	"github.com/valkey-io/valkey-go"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
)

// array reads a script's reply value by value, and keeps the first error.
type array struct {
	values []valkey.ValkeyMessage
	err    error
}

func readArray(result valkey.ValkeyResult) *array {
	values, err := result.ToArray()
	return &array{values, err}
}

func (a *array) more() bool { return a.err == nil && len(a.values) > 0 }

func (a *array) next() *valkey.ValkeyMessage {
	if !a.more() {
		a.err = cmp.Or(a.err, errors.New("the server's reply is too short"))
		return nil
	}
	value := &a.values[0]
	a.values = a.values[1:]
	return value
}

func (a *array) stamp() handover.Stamp {
	var number int64
	if value := a.next(); value != nil {
		number, a.err = value.ToInt64()
	}
	return handover.Stamp(number)
}

func (a *array) bytes() []byte {
	value := a.next()
	if value == nil || value.IsNil() {
		return nil
	}
	var text string
	text, a.err = value.ToString()
	return []byte(text)
}
