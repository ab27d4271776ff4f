package report

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/klauspost/compress/gzip"
)

// index is the part of a batch that the page always reads.
type index struct {
	Rows []row `json:"rows,omitempty"`
	// Sequels has the position, among all findings, of each finding whose sequel is in this batch.
	Sequels []int `json:"sequels,omitempty"`
}

// details is the part that is read on demand. Its lists run parallel to those of the index.
type details struct {
	Evidence []evidence `json:"evidence"`
	Sequels  [][]step   `json:"sequels"`
}

// batchWriter writes each batch as two inert script elements. The first batch stays plain JSON, so
// that grep works on a small report. The rest are gzip in base64.
type batchWriter struct {
	out *bufio.Writer
	// records is how many findings and sequels a batch holds.
	records int
	size    int64
	err     error
	index   index
	details details
	written int
	gzip    *gzip.Writer
}

func (b *batchWriter) addFinding(r row, e evidence) {
	b.index.Rows = append(b.index.Rows, r)
	b.details.Evidence = append(b.details.Evidence, e)
	b.flushAt(b.records)
}

func (b *batchWriter) addSequel(position int, steps []step) {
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
		b.err = b.writeElement("index", b.index)
	}
	if b.err == nil {
		b.err = b.writeElement("details", b.details)
	}
	b.index, b.details = index{}, details{}
	b.written++
}

func (b *batchWriter) writeElement(class string, value any) error {
	// Marshal escapes <, > and &, so nothing in it can end the element.
	body, err := json.Marshal(value)
	mediaType := "application/json"
	if err == nil && b.written > 0 {
		mediaType = "application/gzip"
		body, err = b.pack(body)
	}
	if err != nil {
		return err
	}
	n, err := fmt.Fprintf(b.out, "<script type=%q class=%q>%s</script>\n", mediaType, class, body)
	b.size += int64(n)
	return err
}

func (b *batchWriter) pack(plain []byte) ([]byte, error) {
	var packed bytes.Buffer
	if b.gzip == nil {
		b.gzip = gzip.NewWriter(nil)
	}
	b.gzip.Reset(&packed)
	_, err := b.gzip.Write(plain)
	err = errors.Join(err, b.gzip.Close())
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), err
}
