package database

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

// each calls read for the rows of a query. A row that cannot be read is damage.
func (db *DB) each(ctx context.Context, read func(*sql.Rows) error, query string, values ...any) error {
	rows, err := db.readers.QueryContext(ctx, query, values...)
	if err != nil {
		return explain(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := read(rows); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return explain(rows.Err())
}

// runColumns and runJoin give a row of devices or connections, as t, what scanJSON needs.
const (
	runColumns = `t.json, t.run, coalesce(runs.time, t.time), coalesce(runs.orderly, 0)`
	runJoin    = ` t LEFT JOIN runs USING (run) `
)

// scanJSON reads a row into value. It returns what ends those of its connections that an earlier run left open.
func (db *DB) scanJSON(rows *sql.Rows, value any) (end func(*devices.Connection), err error) {
	var text sql.RawBytes
	var run, ended int64
	var orderly bool
	if err := rows.Scan(&text, &run, &ended, &orderly); err != nil {
		return nil, err
	}
	return func(c *devices.Connection) {
		if !c.Closed.IsZero() || run == db.options.Started.UnixNano() {
			return
		}
		c.Closed, c.Reason = time.Unix(0, max(ended, c.Opened.UnixNano())).UTC(), devices.ReasonCrash
		if orderly {
			c.Reason, c.ClosedBy = "shutdown", "proxy"
		}
	}, json.Unmarshal(text, value)
}

// Devices calls take for each device that was seen since a time: the accepted ones first, and of those the last
// seen. Call it before the first Write. None is online.
func (db *DB) Devices(ctx context.Context, since time.Time, take func(*devices.Device)) error {
	return db.each(ctx, func(rows *sql.Rows) error {
		var d devices.Device
		end, err := db.scanJSON(rows, &d)
		if err != nil {
			return err
		}
		for i := range d.Connections {
			end(&d.Connections[i])
		}
		d.Online = false
		take(&d)
		return nil
	}, `SELECT `+runColumns+` FROM devices`+runJoin+`WHERE t.time >= ? ORDER BY accepted DESC, t.time DESC`, since.UnixNano())
}

// latest is the last time that a query with before includes. The zero time leaves nothing out.
func latest(before time.Time) int64 {
	if before.IsZero() || before.After(time.Unix(0, math.MaxInt64)) {
		return math.MaxInt64
	}
	return before.UnixNano() - 1
}

// Connections returns up to limit of a device's connections that were opened before a time, the newest first.
func (db *DB) Connections(ctx context.Context, device string, before time.Time, limit int) (list []devices.Connection, err error) {
	err = db.each(ctx, func(rows *sql.Rows) error {
		var c devices.Connection
		end, err := db.scanJSON(rows, &c)
		if err == nil {
			end(&c)
			list = append(list, c)
		}
		return err
	}, `SELECT `+runColumns+` FROM connections`+runJoin+`WHERE device = ? AND opened <= ? ORDER BY opened DESC LIMIT ?`, device, latest(before), limit)
	return list, err
}

// FindingQuery selects findings. A field that is zero matches all, but for Limit.
type FindingQuery struct {
	// ID asks for one finding, and with its packets.
	ID                     string
	Device, ClientID, Rule string
	Before                 time.Time
	Limit                  int
}

// Findings returns the newest that match, the newest first.
func (db *DB) Findings(ctx context.Context, q FindingQuery) (list []Finding, err error) {
	where, values := "time <= ?", []any{latest(q.Before)}
	for _, column := range [][2]string{{"id", q.ID}, {"device", q.Device}, {"client_id", q.ClientID}, {"rule", q.Rule}} {
		if column[1] != "" {
			where, values = where+" AND "+column[0]+" = ?", append(values, column[1])
		}
	}
	packed := "NULL"
	if q.ID != "" {
		packed = "packets"
	}
	query := `SELECT json, device, accepted, ` + packed + `, time FROM findings WHERE ` + where
	if len(values) == 1 { // the index by time has two parts, which this merges
		query, values = query+` AND accepted = 1 UNION ALL `+query+` AND accepted = 0`, slices.Repeat(values, 2)
	}
	err = db.each(ctx, func(rows *sql.Rows) (err error) {
		var f Finding
		var text, packets sql.RawBytes
		if err := rows.Scan(&text, &f.Device, &f.Accepted, &packets, new(int64)); err != nil {
			return err
		}
		if f.Event, err = format.ParseJSON(text); err != nil {
			return err
		}
		f.Finding.Count, f.FirstTime = int(f.Count), f.First
		err = f.unpackPackets(packets)
		list = append(list, f)
		return err
	}, query+` ORDER BY time DESC LIMIT ?`, append(values, q.Limit)...)
	return list, err
}

// Samples returns those from a time on, the oldest first.
func (db *DB) Samples(ctx context.Context, since time.Time) (list []Sample, err error) {
	err = db.each(ctx, func(rows *sql.Rows) error {
		var s Sample
		var at int64
		err := rows.Scan(&at, &s.Messages, &s.Bytes, &s.Findings, &s.Repairs, &s.Online)
		s.Time = time.Unix(0, at).UTC()
		list = append(list, s)
		return err
	}, `SELECT * FROM samples WHERE time >= ? ORDER BY time`, since.UnixNano())
	return list, err
}
