package policy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUniqueTopicsMatchAsFiltersDo(t *testing.T) {
	for filter, topics := range map[string][2]string{
		"meters/+/kwh": {"meters/17/kwh meters//kwh", "meters/kwh meters/1/2/kwh meters/17/kwh/ meters/17/kWh"},
		"meters/#":     {"meters meters/ meters/17/kwh", "meter /meters metersx"},
		"+":            {"a $a", "a/ /"},
		"+/#":          {"a a/b", ""},
		"/#":           {"/ /a", "a"},
		"+/+":          {"/ a/b", "a a/b/c"},
		"a/+":          {"a/", "a"},
		"#":            {"a $SYS/a /", ""},
	} {
		filters := topicFilters{parseFilter(filter)}
		for i, want := range []bool{true, false} {
			for topic := range strings.FieldsSeq(topics[i]) {
				assert.Equal(t, want, filters.match([]byte(topic)), "%s against %s", filter, topic)
			}
		}
	}
}

func TestABadFilterIsRefused(t *testing.T) {
	for _, filter := range []string{"", "a/#/b", "a+", "a/b#", "a\x00", "\xff"} {
		assert.Error(t, ValidateFilter(filter), "%q", filter)
	}
	assert.NoError(t, ValidateFilter("+/é/#"))
}
