package dashboard

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func get(path, etag string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	Handler().ServeHTTP(response, request)
	return response
}

func TestThePageNeedsOnlyItsOwnFiles(t *testing.T) {
	index := get("/", "")
	require.Equal(t, http.StatusOK, index.Code)
	assert.NotRegexp(t, `unsafe|http|\*`, index.Header().Get("Content-Security-Policy"))
	assert.Contains(t, index.Header().Get("Content-Security-Policy"), "default-src 'none'")
	assert.Equal(t, "no-referrer", index.Header().Get("Referrer-Policy"))

	files := regexp.MustCompile(`(?:src|href)="([^"#]+)"`).FindAllStringSubmatch(index.Body.String(), -1)
	require.Len(t, files, 3)
	for _, file := range files {
		response := get("/"+file[1], "")
		assert.Equal(t, http.StatusOK, response.Code, file[1])
		assert.Equal(t, http.StatusNotModified, get("/"+file[1], response.Header().Get("ETag")).Code, file[1])
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, path := range []string{"/assets/", "/assets/page.html", "/assets/api.js", "/other"} {
		assert.Equal(t, http.StatusNotFound, get(path, "").Code, path)
	}
}
