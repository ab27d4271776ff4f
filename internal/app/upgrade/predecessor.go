package upgrade

import (
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/mqttwarden/mqttwarden/proxy"
)

// Predecessor is the old process, as the new one sees it.
type Predecessor struct {
	*Link[FromNew, FromOld]
	Offer
	// These are open until CloseSockets. AdminSocket is nil unless Offer.Admin is set.
	Sockets     []proxy.Socket
	AdminSocket *os.File
}

// Inherit returns the process that has started this one for an upgrade, or nil if none has. Call it before the
// variables are read.
func Inherit() (*Predecessor, error) {
	fd, err := strconv.Atoi(os.Getenv(linkVariable))
	if err != nil {
		return nil, nil
	}
	_ = os.Unsetenv(linkVariable) // it fails for no name that was read
	file := os.NewFile(uintptr(fd), "link")
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, fmt.Errorf("%s is for an upgrade to set, and names no link to an old process: %w", linkVariable, err)
	}
	_ = file.Close()
	p := &Predecessor{Link: newLink[FromNew, FromOld](conn)}
	if err := p.decoder.Decode(&p.Offer); err != nil {
		return nil, fmt.Errorf("reading from the old process: %w", err)
	}
	if p.Protocol != protocol {
		err := fmt.Errorf("this release takes over by protocol %d, and the running one hands over by %d: restart instead", protocol, p.Protocol)
		p.Fail(err)
		return nil, err
	}
	for _, address := range p.Listeners {
		fd++
		p.Sockets = append(p.Sockets, proxy.Socket{Address: address, File: os.NewFile(uintptr(fd), address)})
	}
	if p.Admin != "" {
		p.AdminSocket = os.NewFile(uintptr(fd+1), p.Admin)
	}
	return p, nil
}

// CloseSockets closes this process's first copies, and so those that no listener has taken.
func (p *Predecessor) CloseSockets() { CloseSockets(p.Sockets, p.AdminSocket) }

// CloseSockets closes the copies that were made for an upgrade. admin may be nil.
func CloseSockets(listeners []proxy.Socket, admin *os.File) {
	for _, socket := range listeners {
		_ = socket.File.Close()
	}
	if admin != nil {
		_ = admin.Close()
	}
}

// Fail tells the old process why this one cannot take over, and reports whether that was sent.
func (p *Predecessor) Fail(cause error) (told bool) {
	defer p.Close()
	return p.Send(FromNew{Failed: cause.Error()}) == nil
}
