package database

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

// Sample counts what happened in the few seconds from Time, and the devices that were online then.
type Sample struct {
	Time     time.Time `json:"time"`
	Messages int64     `json:"messages"`
	Bytes    int64     `json:"bytes"`
	Findings int64     `json:"findings"`
	Repairs  int64     `json:"repairs"`
	Online   int64     `json:"online"`
}

// Batch is written as a whole or not at all. A row that is written again replaces the old one.
type Batch struct {
	Devices  []devices.Change
	Findings []Finding
	Samples  []Sample
}

// Len counts its devices, findings and samples.
func (b *Batch) Len() int { return len(b.Devices) + len(b.Findings) + len(b.Samples) }

// saveDevice keeps a device that memory has forgotten from being replaced by somebody who is refused under its name.
const saveDevice = `INSERT INTO devices VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
	SET accepted = excluded.accepted, time = excluded.time, run = excluded.run, json = excluded.json WHERE excluded.accepted >= accepted`

// saveSample adds up two runs that share a few seconds.
const saveSample = `INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET messages = messages + excluded.messages,
	bytes = bytes + excluded.bytes, findings = findings + excluded.findings, repairs = repairs + excluded.repairs, online = excluded.online`

// Write stores a batch, and that the proxy was running at now.
func (db *DB) Write(ctx context.Context, batch *Batch, now time.Time) error {
	tx, err := db.writer.BeginTx(ctx, nil)
	if err != nil {
		return explain(err)
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after Commit
	w := inserter{ctx: ctx, tx: tx, statements: map[string]*sql.Stmt{}}
	run := db.options.Started.UnixNano()
	w.insert(`INSERT INTO runs VALUES (?, ?, 0) ON CONFLICT DO UPDATE SET time = excluded.time`, run, now.UnixNano())
	for i := range batch.Devices {
		d := &batch.Devices[i].Device
		seen := d.LastSeen
		if d.Online {
			seen = now
		}
		w.insert(saveDevice, d.ID, d.Accepted, seen.UnixNano(), run, w.json(d))
		for _, c := range batch.Devices[i].Connections {
			latest := c.Closed
			if latest.IsZero() {
				latest = now
			}
			w.insert(`REPLACE INTO connections VALUES (?, ?, ?, ?, ?, ?, ?)`, c.ID, d.ID, c.Accepted, c.Opened.UnixNano(), latest.UnixNano(), run, w.json(c))
		}
	}
	for i := range batch.Findings {
		f := &batch.Findings[i]
		event := *f.Event
		event.Trail = nil
		w.insert(`REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
			f.ID, f.Device, f.Accepted, f.ClientID, f.Rule, f.Time.UnixNano(), string(format.Encoder{}.Append(nil, &event)), f.packPackets())
	}
	for _, s := range batch.Samples {
		w.insert(saveSample, s.Time.UnixNano(), s.Messages, s.Bytes, s.Findings, s.Repairs, s.Online)
	}
	if w.err == nil {
		w.err = tx.Commit()
	}
	return explain(w.err)
}

// MarkStopped notes that this run has ended in order, so a connection whose end is not written was shut down.
func (db *DB) MarkStopped(ctx context.Context, now time.Time) error {
	_, err := db.writer.ExecContext(ctx, `REPLACE INTO runs VALUES (?, ?, 1)`, db.options.Started.UnixNano(), now.UnixNano())
	return explain(err)
}

// inserter prepares each statement once, and keeps the first error.
type inserter struct {
	ctx        context.Context
	tx         *sql.Tx
	statements map[string]*sql.Stmt
	err        error
}

func (w *inserter) insert(statement string, values ...any) {
	if w.err == nil && w.statements[statement] == nil {
		w.statements[statement], w.err = w.tx.PrepareContext(w.ctx, statement)
	}
	if w.err == nil {
		// With a context the driver starts a goroutine for each row. The transaction has it already.
		_, w.err = w.statements[statement].Exec(values...)
	}
}

func (w *inserter) json(value any) string {
	text, err := json.Marshal(value)
	if w.err == nil {
		w.err = err
	}
	return string(text)
}
