// Package database keeps devices, connections, findings and traffic counts in one SQLite file.
// Every call may block on the disk, so none belongs on a packet's path.
package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	// The file names devices and users, so it is for the owner alone.
	folderMode = 0o700
	fileMode   = 0o600

	// applicationID is "MQWD". With version it stands in the file's header.
	applicationID = 0x4d515744
	version       = 1
)

// A row's run is the start of the proxy that wrote it, and its time the latest that it tells of. Times are
// Unix nanoseconds.
const schema = `
CREATE TABLE runs (run INTEGER PRIMARY KEY, time INTEGER NOT NULL, orderly INTEGER NOT NULL);
CREATE TABLE samples (time INTEGER PRIMARY KEY, messages INTEGER NOT NULL, bytes INTEGER NOT NULL,
	findings INTEGER NOT NULL, repairs INTEGER NOT NULL, online INTEGER NOT NULL);
CREATE TABLE devices (id TEXT PRIMARY KEY, accepted INTEGER NOT NULL, time INTEGER NOT NULL, run INTEGER NOT NULL, json TEXT NOT NULL);
CREATE INDEX devices_by_time ON devices (accepted, time);
CREATE TABLE connections (id TEXT NOT NULL, device TEXT NOT NULL, accepted INTEGER NOT NULL, opened INTEGER NOT NULL,
	time INTEGER NOT NULL, run INTEGER NOT NULL, json TEXT NOT NULL);
CREATE INDEX connections_by_time ON connections (accepted, time);
CREATE UNIQUE INDEX connections_by_device ON connections (device, opened, id);
CREATE TABLE findings (id TEXT PRIMARY KEY, device TEXT NOT NULL, accepted INTEGER NOT NULL, client_id TEXT NOT NULL, rule TEXT NOT NULL,
	time INTEGER NOT NULL, json TEXT NOT NULL, packets BLOB);
CREATE INDEX findings_by_time ON findings (accepted, time);
CREATE INDEX findings_by_device ON findings (device, time);
CREATE INDEX findings_by_client ON findings (client_id, time);
CREATE INDEX findings_by_rule ON findings (rule, time);`

var (
	// ErrInUse says that another proxy has the database open.
	ErrInUse = errors.New("in use by another process: give each proxy a --data of its own")
	// ErrDamaged says that the file cannot be read as a database. SetAside makes room for a new one.
	ErrDamaged = errors.New("damaged")
)

// Options describes a database.
type Options struct {
	Path string
	// Keep bounds the age of what it holds, and Size its bytes.
	Keep time.Duration
	Size int64
	// Started is when the proxy started. It tells this run's open connections from those of an earlier one.
	Started time.Time
}

// DB is an open database. One goroutine may write while any number read.
type DB struct {
	options Options
	lock    *flock.Flock
	// Readers have connections of their own, so that neither side waits for the other.
	writer, readers *sql.DB
}

// Open opens the database, and creates it if need be. The caller must Close it.
func Open(ctx context.Context, options Options) (*DB, error) {
	db := &DB{options: options, lock: flock.New(options.Path+".lock", flock.SetPermissions(fileMode))}
	if err := db.open(ctx); err != nil {
		db.Close()
		return nil, explain(err)
	}
	return db, nil
}

func (db *DB) open(ctx context.Context) (err error) {
	path := db.options.Path
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	if locked, err := db.lock.TryLock(); err != nil {
		return fmt.Errorf("locking: %w", err)
	} else if !locked {
		return ErrInUse
	}
	if err := createPrivate(path); err != nil {
		return err
	}
	if db.writer, err = connect(path, 1, "synchronous(NORMAL)", "journal_size_limit(4194304)"); err != nil {
		return err
	}
	if err := db.prepare(ctx); err != nil {
		return err
	}
	db.readers, err = connect(path, 2, "query_only(1)")
	return err
}

// createPrivate comes before SQLite, which gives its other files the mode of this one.
func createPrivate(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	_ = file.Chmod(fileMode) // for a file that was copied here; not every file system has modes
	return file.Close()
}

func connect(path string, connections int, pragmas ...string) (*sql.DB, error) {
	// A container may have no folder for temporary files.
	query := url.Values{"_txlock": {"immediate"}, "_pragma": append(pragmas, "busy_timeout(1000)", "temp_store(memory)")}
	pool, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?"+query.Encode())
	if err == nil {
		pool.SetMaxOpenConns(connections)
	}
	return pool, err
}

// prepare changes nothing in a file that is not ours, or of another version.
func (db *DB) prepare(ctx context.Context) error {
	var owner, found, tables int
	err := db.writer.QueryRowContext(ctx, `SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&owner, &found, &tables)
	switch {
	case err != nil:
		return err
	case tables == 0:
		_, err = db.writer.ExecContext(ctx, fmt.Sprintf(`PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
			BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d; %s COMMIT`, applicationID, version, schema))
		return err
	case owner != applicationID:
		return errors.New("it belongs to another program: move it away, or use another --data")
	case found != version:
		return fmt.Errorf("its version is %d and this release reads %d: use the release that wrote it, or move it away", found, version)
	}
	return nil
}

// explain marks an error that will not go away as ErrDamaged.
func explain(err error) error {
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		switch cause.Code() & 0xff {
		case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return err
}

// Close releases the file. What was written stays.
func (db *DB) Close() {
	for _, pool := range []*sql.DB{db.readers, db.writer} {
		if pool != nil {
			_ = pool.Close() // every write was committed, or has had its error
		}
	}
	_ = db.lock.Close()
}

// SetAside renames a damaged database that is not open, in place of the last such one, and returns its new path.
func SetAside(path string) (string, error) {
	aside := path + ".damaged"
	return aside, Move(path, aside)
}

// Move renames a database that is not open, in place of any at to.
func Move(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), folderMode); err != nil {
		return err
	}
	for _, suffix := range []string{"-shm", "-wal", ""} {
		err := os.Rename(from+suffix, to+suffix)
		if errors.Is(err, fs.ErrNotExist) {
			_ = os.Remove(to + suffix) // it would belong to the last one
		} else if err != nil {
			return err
		}
	}
	return nil
}
