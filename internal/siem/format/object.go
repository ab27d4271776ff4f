package format

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"github.com/rs/zerolog"
)

// object builds a JSON object, and leaves out the fields that do not apply.
type object struct {
	*zerolog.Event
	fields int
}

// appendObject appends the object that fill builds. zerolog writes nothing while its global level
// is Disabled, so the program sets levels on its loggers only.
func appendObject(dst []byte, fill func(*object)) []byte {
	line := lineWriter{dst}
	logger := zerolog.New(&line)
	root := object{Event: logger.Log()}
	fill(&root)
	root.Send()
	return line.bytes
}

func (o *object) text(key, value string) {
	if value != "" {
		o.Str(key, value)
		o.fields++
	}
}

func (o *object) list(key string, values ...string) {
	if len(values) > 0 && values[0] != "" {
		o.texts(key, values)
	}
}

func (o *object) number(key string, value int64) {
	o.Int64(key, value)
	o.fields++
}

func (o *object) boolean(key string, value bool) {
	o.Bool(key, value)
	o.fields++
}

// texts, unlike list, keeps an empty text.
func (o *object) texts(key string, values []string) {
	if len(values) > 0 {
		o.Strs(key, values)
		o.fields++
	}
}

func (o *object) numbers(key string, values []int64) {
	if len(values) > 0 {
		o.Ints64(key, values)
		o.fields++
	}
}

func (o *object) positive(key string, value int64) {
	if value > 0 {
		o.number(key, value)
	}
}

func (o *object) flag(key string, set bool) {
	if set {
		o.boolean(key, true)
	}
}

func (o *object) child(key string, fill func(*object)) {
	child := object{Event: o.CreateDict()}
	if fill(&child); child.fields > 0 {
		o.Dict(key, child.Event)
		o.fields++
	}
}

// onlyChild adds an array of one object.
func (o *object) onlyChild(key string, fill func(*object)) {
	child := object{Event: o.CreateDict()}
	if fill(&child); child.fields > 0 {
		o.Array(key, o.CreateArray().Dict(child.Event))
		o.fields++
	}
}

func (e *Event) fillDetails(o *object) {
	for _, key := range e.detailKeys() {
		switch value := e.Details[key].(type) {
		case string:
			o.Str(key, value)
		case bool:
			o.Bool(key, value)
		case int64:
			o.Int64(key, value)
		case []string:
			o.Strs(key, value)
		default:
			o.Interface(key, value)
		}
		o.fields++
	}
}

// detailsText is the details as JSON, for the formats that have no nesting.
func (e *Event) detailsText() string {
	if len(e.Details) == 0 {
		return ""
	}
	return string(appendObject(nil, e.fillDetails))
}

// lineWriter takes zerolog's line, and escapes what JSON allows raw but a terminal or a log reader
// would act on. Such characters occur only inside strings.
type lineWriter struct{ bytes []byte }

func (w *lineWriter) Write(line []byte) (int, error) {
	rest := bytes.TrimSuffix(line, []byte("\n"))
	for i := 0; i < len(rest); {
		if rest[i] < 0x7f {
			i++
			continue
		}
		r, size := utf8.DecodeRune(rest[i:])
		if !unsafeRune(r) {
			i += size
			continue
		}
		w.bytes = fmt.Appendf(append(w.bytes, rest[:i]...), `\u%04x`, r)
		rest, i = rest[i+size:], 0
	}
	w.bytes = append(w.bytes, rest...)
	return len(line), nil
}
