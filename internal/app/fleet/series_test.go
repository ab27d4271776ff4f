package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/app/database"
)

func TestInheritedSamplesAreSavedOnlyIfTheDatabaseLacksThem(t *testing.T) {
	at := func(seconds ...int64) (list []database.Sample) {
		for _, second := range seconds {
			list = append(list, database.Sample{Time: time.Unix(second, 0)})
		}
		return list
	}
	for _, c := range []struct{ stored, all, unsaved []database.Sample }{
		{nil, at(10, 15, 15), at(10, 15, 15)},
		{at(5, 10), at(5, 10, 15, 15), at(15, 15)},
		{at(5, 10, 15), at(5, 10, 15, 15), at(15)},
	} {
		var s series
		s.add(at(15)[0])
		s.inherit(at(10, 15))
		s.restore(c.stored)
		assert.Equal(t, c.all, s.all())
		assert.Equal(t, c.unsaved, s.takeUnsaved())
	}
}
