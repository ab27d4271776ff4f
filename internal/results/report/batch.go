package report

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/klauspost/compress/gzip"

	"github.com/mqttwarden/mqttwarden/internal/results/web"
)

// index is the part of a batch that the page always reads.
type index struct {
	Rows []web.Row `json:"rows,omitempty"`
	// Sequels has the position, among all findings, of each finding whose sequel is in this batch.
	Sequels []int `json:"sequels,omitempty"`
}

// details is the part that is read on demand. Its lists run parallel to those of the index.
type details struct {
	Evidence []web.Evidence `json:"evidence"`
	Sequels  [][]web.Step   `json:"sequels"`
}

// batchWriter writes each batch as two elements. The first batch stays plain, so that grep works on a small report.
type batchWriter struct {
	elementWriter
	// records is how many findings and sequels a batch holds.
	records int
	err     error
	index   index
	details details
	written int
}

func (b *batchWriter) addFinding(r web.Row, e web.Evidence) {
	b.index.Rows = append(b.index.Rows, r)
	b.details.Evidence = append(b.details.Evidence, e)
	b.flushAt(b.records)
}

func (b *batchWriter) addSequel(position int, steps []web.Step) {
	b.index.Sequels = append(b.index.Sequels, position)
	b.details.Sequels = append(b.details.Sequels, steps)
	b.flushAt(b.records)
}

// finish writes what is left, and returns the first error of any write.
func (b *batchWriter) finish() error {
	b.flushAt(1)
	if b.err != nil {
		return b.err
	}
	return b.out.Flush()
}

func (b *batchWriter) flushAt(records int) {
	if len(b.index.Rows)+len(b.index.Sequels) < records {
		return
	}
	if b.err == nil {
		b.err = b.write("index", b.index, b.written == 0)
	}
	if b.err == nil {
		b.err = b.write("details", b.details, b.written == 0)
	}
	b.index, b.details = index{}, details{}
	b.written++
}

// elementWriter writes values as inert script elements: plain JSON, or gzip in base64.
type elementWriter struct {
	out  *bufio.Writer
	size int64
	gzip *gzip.Writer
}

func (e *elementWriter) write(class string, value any, plain bool) error {
	// Marshal escapes <, > and &, so nothing in it can end the element.
	body, err := json.Marshal(value)
	mediaType := "application/json"
	if err == nil && !plain {
		mediaType = "application/gzip"
		body, err = e.pack(body)
	}
	if err != nil {
		return err
	}
	n, err := fmt.Fprintf(e.out, "<script type=%q class=%q>%s</script>\n", mediaType, class, body)
	e.size += int64(n)
	return err
}

func (e *elementWriter) pack(plain []byte) ([]byte, error) {
	var packed bytes.Buffer
	if e.gzip == nil {
		e.gzip = gzip.NewWriter(nil)
	}
	e.gzip.Reset(&packed)
	_, err := e.gzip.Write(plain)
	err = errors.Join(err, e.gzip.Close())
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), err
}
