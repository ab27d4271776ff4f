package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// program is what stands between the devices and the broker.
type program int

const (
	warden program = iota
	haproxy
	nginx
	direct
)

var programs = []program{warden, haproxy, nginx}

func (p program) String() string {
	return [...]string{"mqttwarden", "HAProxy", "nginx", "no proxy"}[p]
}

// route is what each program is told.
type route struct {
	listen, upstream string
	connections      int
	// certificate is nil for plain TCP. The broker's side is always plain.
	certificate *testbed.Certificate
}

func (l *lane) start(s settings) {
	const spare = 200
	r := route{listen: testbed.FreeAddr(l.t), upstream: l.addr, connections: l.work.connections + l.work.room + spare}
	if l.work.tls {
		ca := testbed.NewCA(l.t)
		r.certificate, l.tls = new(ca.Server(l.t)), ca.ClientConfig()
	}
	var command []string
	switch l.program {
	case haproxy:
		command = r.haproxy(l.t)
	case nginx:
		command = r.nginx(l.t)
	default:
		command = append(r.warden(l.t, l.work.websocket), s.proxyArgs...)
	}
	l.addr, l.floodAddr = r.listen, r.listen
	if f := l.work.flood; f != nil && f.websocket {
		l.floodAddr = testbed.FreeAddr(l.t)
		command = append(command, "--listen", "ws://"+l.floodAddr)
	}
	l.process = testbed.Start(l.t, "taskset", s.pinned(command)...)
	l.process.AwaitPort(testbed.Local, l.addr)
	l.process.AwaitPort(testbed.Local, l.floodAddr)
}

// pinned returns the arguments with which taskset runs a command on the core under test.
func (s settings) pinned(command []string) []string {
	return append([]string{"--cpu-list", s.proxyCPU}, command...)
}

func (r route) warden(t testbed.T, websocket bool) []string {
	command := []string{testbed.Binary(t), "proxy", "--mode", "enforce", "--format", "json", "--upstream", r.upstream}
	if websocket {
		return append(command, "--listen", "ws://"+r.listen)
	}
	if r.certificate == nil {
		return append(command, "--listen", r.listen)
	}
	return append(command, "--listen", "mqtts://"+r.listen, "--tls-cert", r.certificate.CertFile, "--tls-key", r.certificate.KeyFile)
}

const haproxyConfig = `global
  nbthread 1
  ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
  maxconn %d
defaults
  mode tcp
  timeout connect 10s
  timeout client 1h
  timeout server 1h
listen mqtt
  bind %s
  tcp-request inspect-delay 10s
  tcp-request content reject unless { req.payload(0,0),mqtt_is_valid }
  server broker %s
`

func (r route) haproxy(t testbed.T) []string {
	bind := r.listen
	if r.certificate != nil {
		// HAProxy looks for the key beside the certificate.
		if err := os.Link(r.certificate.KeyFile, r.certificate.CertFile+".key"); err != nil {
			t.Fatalf("%v", err)
		}
		bind += " ssl crt " + r.certificate.CertFile
	}
	config := testbed.WriteFile(t, "haproxy.cfg", fmt.Sprintf(haproxyConfig, r.connections, bind, r.upstream))
	return []string{testbed.Require(t, "haproxy"), "-db", "-f", config}
}

const nginxConfig = `%s
daemon off;
master_process off;
pid %s;
events { worker_connections %d; }
stream { server { %s proxy_pass %s; proxy_timeout 1h; } }
`

// nginxStreamModule is Debian's. Other builds have the module linked in.
const nginxStreamModule = "/usr/lib/nginx/modules/ngx_stream_module.so"

func (r route) nginx(t testbed.T) []string {
	module, listen := "", "listen "+r.listen+";"
	if _, err := os.Stat(nginxStreamModule); err == nil {
		module = "load_module " + nginxStreamModule + ";"
	}
	if c := r.certificate; c != nil {
		listen = fmt.Sprintf("listen %s ssl; ssl_protocols TLSv1.3; ssl_certificate %s; ssl_certificate_key %s;", r.listen, c.CertFile, c.KeyFile)
	}
	config := fmt.Sprintf(nginxConfig, module, filepath.Join(t.TempDir(), "pid"), 2*r.connections, listen, r.upstream)
	// The wrapper raises the soft limit on descriptors, which nginx does only for a worker process.
	return []string{
		"sh", "-c", `ulimit -n "$(ulimit -Hn)"; exec "$@"`, "sh",
		testbed.Require(t, "nginx"), "-e", "stderr", "-c", testbed.WriteFile(t, "nginx.conf", config),
	}
}
