package websocket

import "regexp"

// queryStart also matches the usual ways to mistype a question mark.
var queryStart = regexp.MustCompile(`[?#&;=]|%3[Ff]`)

// WithoutQuery leaves out the part of a URL or a path that may hold a token.
func WithoutQuery(text string) string { return queryStart.Split(text, 2)[0] }
