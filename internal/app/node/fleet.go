package node

import "github.com/mqttwarden/mqttwarden/internal/app/fleet"

func (n *Node) openFleet() error {
	if n.admin == nil {
		return nil
	}
	cfg := n.initial.Config
	path, err := cfg.DatabasePath()
	if err != nil {
		n.log.Warn().Err(err).Msg("there is no folder for the database, so devices and findings end with this process; set --data")
	}
	n.databasePath = path
	n.fleet = fleet.New(fleet.Options{
		Path: path, Keep: cfg.Admin.Keep, Size: int64(cfg.Admin.DatabaseSize), Memory: cfg.Limits.DeviceMemory,
		RecentFindings: cfg.Limits.RecentFindings, Trail: cfg.Limits.Trail, Inherits: n.options.Predecessor != nil, Log: n.log,
	})
	return nil
}

// Fleet implements admin.Node.
func (n *Node) Fleet() *fleet.Fleet { return n.fleet }
