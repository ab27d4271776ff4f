package spool

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
)

const checksumDigits = 8

// Overhead is what a record takes on disk beyond its own bytes.
const Overhead = checksumDigits + len(" \n")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendRecord frames a record as a line. Unlike a length, a line break is found again after damage.
func appendRecord(dst, record []byte) []byte {
	dst = fmt.Appendf(dst, "%08x ", crc32.Checksum(record, castagnoli))
	return append(append(dst, record...), '\n')
}

func parseRecord(line []byte) (record []byte, intact bool) {
	line = bytes.TrimSuffix(line, []byte("\n"))
	if len(line) <= checksumDigits {
		return nil, false
	}
	sum, err := strconv.ParseUint(string(line[:checksumDigits]), 16, 32)
	record = line[checksumDigits+1:]
	return record, err == nil && uint32(sum) == crc32.Checksum(record, castagnoli)
}

// scanLines visits the lines in a range of a file, a torn last one too, until visit returns false.
func scanLines(path string, from, to int64, visit func(line []byte) bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	reader := bufio.NewReaderSize(io.NewSectionReader(file, from, to-from), 64<<10)
	for {
		line, err := reader.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(line) == 0 || !visit(line) {
			return nil
		}
	}
}
