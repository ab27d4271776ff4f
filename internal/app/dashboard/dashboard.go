// Package dashboard serves the page that shows a running proxy's fleet.
//
// Its files are the same for everyone and hold no data, so they need no token. The page asks the admin
// server's JSON routes for all that it shows, and sends the token there in a header.
package dashboard

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/web"
)

var (
	//go:embed assets/*.css assets/*.js
	assets embed.FS
	//go:embed assets/page.html
	page string
	//go:embed assets/icon.svg
	icon string
)

// contentPolicy allows this server's own files and routes, no inline script or style, no frame around
// the page, no form that submits, and no string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page at / and its files under /assets/. The page's links are relative, so a
// reverse proxy may put it under any path.
func Handler() http.Handler {
	style, script := web.Bundle(assets)
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", file("text/html", page))
	mux.Handle("GET /assets/dashboard.css", file("text/css", style))
	mux.Handle("GET /assets/dashboard.js", file("text/javascript", script))
	mux.Handle("GET /assets/icon.svg", file("image/svg+xml", icon))
	return mux
}

func file(mediaType, content string) http.HandlerFunc {
	tag := fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content)))
	return func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Type", mediaType+"; charset=utf-8")
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		// The browser asks each time, so an upgrade never pairs a new page with an old script.
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", tag)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}
