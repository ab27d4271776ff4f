package database

import (
	"context"
	"fmt"
	"time"
)

const (
	// SampleAge is how long samples are kept.
	SampleAge = 24 * time.Hour
	// pruneRows bounds one deletion, and so the write-ahead log.
	pruneRows = 200
)

// deleteOldest is for a table with an index by accepted and time. It takes accepted and the latest time.
func deleteOldest(table string) string {
	return fmt.Sprintf(`DELETE FROM %[1]s WHERE rowid IN (SELECT rowid FROM %[1]s WHERE accepted = ? AND time <= ? ORDER BY time LIMIT %[2]d)`, table, pruneRows)
}

// Expire deletes what is older than Options.Keep.
func (db *DB) Expire(ctx context.Context, now time.Time) error {
	cutoff := now.Add(-db.options.Keep).UnixNano()
	for _, table := range []string{"findings", "connections", "devices"} {
		for _, accepted := range []bool{false, true} {
			for deleted := int64(pruneRows); deleted == pruneRows; {
				var err error
				if deleted, err = db.delete(ctx, deleteOldest(table), accepted, cutoff); err != nil {
					return err
				}
			}
		}
	}
	if _, err := db.delete(ctx, `DELETE FROM runs WHERE time <= ?`, cutoff); err != nil {
		return err
	}
	_, err := db.delete(ctx, `DELETE FROM samples WHERE time <= ?`, max(cutoff, now.Add(-SampleAge).UnixNano()))
	return err
}

// shrinkOrder is what goes when the database is too large: first all about those who were never accepted,
// and a device only once no history is left. The tables of one step go together, the oldest first.
var shrinkOrder = []struct {
	accepted bool
	tables   []string
}{
	{false, []string{"findings", "connections", "devices"}},
	{true, []string{"findings", "connections"}},
	{true, []string{"devices"}},
}

// Shrink brings the database within Options.Size, and returns its bytes.
func (db *DB) Shrink(ctx context.Context) (int64, error) {
	// The rest is room for the next batch.
	target := db.options.Size / 10 * 9
	used, size, err := db.measure(ctx)
	for step := 0; err == nil && used > target && step < len(shrinkOrder); {
		var table string
		if table, err = db.oldestOf(ctx, shrinkOrder[step].tables, shrinkOrder[step].accepted); table == "" {
			step++
		} else if _, err = db.delete(ctx, deleteOldest(table), shrinkOrder[step].accepted, latest(time.Time{})); err == nil {
			used, size, err = db.measure(ctx)
		}
	}
	if err == nil && size > db.options.Size {
		if _, err = db.writer.ExecContext(ctx, `PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)`); err == nil {
			_, size, err = db.measure(ctx)
		}
	}
	return size, explain(err)
}

// oldestOf returns the table that has the oldest row, or "" if there is none.
func (db *DB) oldestOf(ctx context.Context, tables []string, accepted bool) (oldest string, err error) {
	var earliest *int64
	for _, table := range tables {
		var at *int64
		if err := db.writer.QueryRowContext(ctx, `SELECT min(time) FROM `+table+` WHERE accepted = ?`, accepted).Scan(&at); err != nil {
			return "", err
		}
		if at != nil && (earliest == nil || *at < *earliest) {
			oldest, earliest = table, at
		}
	}
	return oldest, nil
}

func (db *DB) measure(ctx context.Context) (used, size int64, err error) {
	err = db.writer.QueryRowContext(ctx, `SELECT (page_count - freelist_count) * page_size, page_count * page_size
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size`).Scan(&used, &size)
	return used, size, err
}

func (db *DB) delete(ctx context.Context, statement string, values ...any) (int64, error) {
	result, err := db.writer.ExecContext(ctx, statement, values...)
	if err != nil {
		return 0, explain(err)
	}
	return result.RowsAffected()
}
