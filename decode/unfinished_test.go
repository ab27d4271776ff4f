package decode

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUnfinishedSaysHowMuchHasCome(t *testing.T) {
	data := []byte{0x32, 9, 0, 3, 'a', '/', 'b', 0, 7, 'x', 'y'}
	for cut := range len(data) + 1 {
		d, p := Decoder{Version: V311}, Packet{}
		d.Next(data[:cut], new(Packet))
		arrived, ok := d.Unfinished(&p)
		if !assert.Equal(t, cut > 0 && cut < len(data), ok, cut) || !ok {
			continue
		}
		assert.Equal(t, cut, arrived)
		assert.Equal(t, Publish, p.Type)
		assert.Equal(t, cut > 1, p.Size == len(data), cut)
		assert.Equal(t, cut >= 9, string(p.Topic) == "a/b" && p.ID == 7, cut)
	}
}
