# Everything here needs only Go and make, except where its help says otherwise.

VERSION ?= $(or $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null | sed 's/^v//'),0.1.0)
PREFIX ?= /usr/local
FUZZTIME ?= 1m
DIST ?= dist
TARGETS ?= linux/amd64 linux/arm64 linux/armv7 darwin/amd64 darwin/arm64 windows/amd64
GO_LDFLAGS = -s -w -X main.version=$(VERSION)
# This leaves out the Markdown and man page writers of urfave/cli, which nothing calls.
GO_TAGS = urfave_cli_no_docs

# A user's own settings must not reach the demo, the tests or the measurements.
unexport $(filter MQTTWARDEN_%,$(.VARIABLES))

# By default the race detector sleeps for a second as each package's tests end.
export GORACE ?= atexit_sleep_ms=0

# Left alone, rapid gives its property tests a new seed on each run.
export RAPID_SEED ?= 1

# With the binary's own flags, other commands share what it has compiled.
AS_BUILT = CGO_ENABLED=0 GOFLAGS='-trimpath $(GOFLAGS)'

# The race detector needs cgo, and cgo needs a C compiler.
RACE = $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v $$(go env CC | cut -d' ' -f1) >/dev/null && echo -race)

.PHONY: build demo test test-real lint bench soak model mutate fuzz docs dist install clean help

build: ## Build bin/mqttwarden
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -tags '$(GO_TAGS)' -ldflags '$(GO_LDFLAGS)' -o bin/mqttwarden ./cmd/mqttwarden

demo: build ## Show a duplicate, its repair and other faults; ARGS=-live runs a fleet behind the dashboard
	@CGO_ENABLED=0 go run -trimpath ./internal/dev/demo $(ARGS) bin/mqttwarden bin/demo

test: ## Run the tests, with the race detector if there is a C compiler
	go test $(RACE) ./...

test-real: ## Also run the tests against real programs (.ci/install has the list; some need root)
	$(AS_BUILT) go test -tags real -count=1 -timeout 15m ./...

lint: ## Run go vet and golangci-lint
	$(AS_BUILT) go vet -tags real ./...
	$(AS_BUILT) golangci-lint run --allow-parallel-runners

bench: ## Measure beside HAProxy, nginx and tshark
	go run ./internal/dev/bench $(ARGS)

soak: ## Run the 20-minute soak on loopback
	go run ./internal/dev/soak $(ARGS)

model: ## Judge a million simulated histories, and repair a million
	go test -timeout 0 -v ./internal/dev/model -histories 1000000 $(ARGS)
	go test -timeout 0 -v ./internal/dev/model/repair -histories 1000000 $(ARGS)

mutate: ## Turn off each condition of a certain re-send, and expect a test to fail
	go test -tags mutate -timeout 0 -v -run TestEveryCondition ./internal/dev/model

fuzz: ## Run each fuzz target for FUZZTIME
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=' :' read -r file _ target; do \
		echo "$$target in $$(dirname $$file)"; \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 30x $$(dirname $$file) || exit 1; \
	done

docs: ## Regenerate the generated pages of the manual
	go generate ./...

dist: build ## Build TARGETS, .deb packages and checksums into DIST
	VERSION='$(VERSION)' GO_TAGS='$(GO_TAGS)' GO_LDFLAGS='$(GO_LDFLAGS)' sh .packaging/dist.sh '$(DIST)' $(TARGETS)

install: build ## Copy the binary to PREFIX/bin
	mkdir -p $(DESTDIR)$(PREFIX)/bin
	install -m 755 bin/mqttwarden $(DESTDIR)$(PREFIX)/bin/mqttwarden

clean: ## Remove bin and dist
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
