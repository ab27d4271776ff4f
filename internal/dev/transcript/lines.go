package transcript

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

type line struct {
	number int
	words  []string
}

// expand returns the lines that are not comments, with loops unrolled.
func expand(source string) ([]line, error) {
	var lines []line
	var first, last, start int
	inLoop := false
	for i, text := range strings.Split(source, "\n") {
		if text = strings.TrimSpace(text); text == "" || text[0] == '#' {
			continue
		}
		words, err := splitWords(text)
		switch {
		case err != nil:
		case words[0] == "for" && !inLoop:
			inLoop, start = true, len(lines)
			_, err = fmt.Sscanf(text, "for %d %d", &first, &last)
		case words[0] == "end" && inLoop:
			inLoop = false
			lines = append(lines[:start], unroll(lines[start:], first, last)...)
		default:
			lines = append(lines, line{i + 1, words})
		}
		if err != nil {
			return nil, fmt.Errorf("%d: %w", i+1, err)
		}
	}
	if inLoop {
		return nil, errors.New(` "for" has no "end"`)
	}
	return lines, nil
}

func unroll(body []line, first, last int) []line {
	var lines []line
	for i := first; i <= last; i++ {
		count := strconv.Itoa(i)
		for _, l := range body {
			words := slices.Clone(l.words)
			for n, word := range words {
				words[n] = strings.ReplaceAll(word, "{i}", count)
			}
			lines = append(lines, line{l.number, words})
		}
	}
	return lines
}

// splitWords splits at blanks outside quotes.
func splitWords(text string) ([]string, error) {
	var words []string
	var word strings.Builder
	var quote rune
	inWord := false
	for _, r := range text + " " {
		switch {
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote, inWord = r, true
		case quote != 0 || r != ' ' && r != '\t':
			word.WriteRune(r)
			inWord = true
		case inWord:
			words, inWord = append(words, word.String()), false
			word.Reset()
		}
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed")
	}
	return words, nil
}
