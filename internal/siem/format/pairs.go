package format

import "strconv"

// pairs builds the key=value list of CEF and LEEF, and leaves out the fields that do not apply.
type pairs struct {
	line      []byte
	separator byte
	escapes   map[rune]string
	started   bool
}

func (p *pairs) text(key, value string) {
	if value == "" {
		return
	}
	if p.started {
		p.line = append(p.line, p.separator)
	}
	p.started = true
	p.line = append(append(p.line, key...), '=')
	p.line = appendText(p.line, value, p.escapes)
}

func (p *pairs) number(key string, value int64) { p.text(key, strconv.FormatInt(value, 10)) }

func (p *pairs) positive(key string, value int64) {
	if value > 0 {
		p.number(key, value)
	}
}

func (p *pairs) flag(key string, set bool) {
	if set {
		p.text(key, "true")
	}
}
