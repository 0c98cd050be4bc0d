package volume

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/membership/lease"
)

func (h *Home) assign(assignment *volumepb.Assignment) *volumepb.Report {
	h.dirMu.Lock()
	defer h.dirMu.Unlock()
	followed := h.ticket != 0 && assignment.Ticket == h.ticket
	if followed {
		h.follow(assignment)
	}
	h.ticket = rand.Uint64()
	h.ticketAt = lease.Now()
	report := h.report(assignment)
	report.Followed = followed
	return report
}

// follow does not wait for the store. The caller holds dirMu.
func (h *Home) follow(assignment *volumepb.Assignment) {
	wanted := slices.Clone(assignment.Incoming)
	for _, record := range assignment.Homes {
		isServed := h.confirmHome(record, slices.Contains(assignment.Leaving, record.Id))
		if !isServed && record.Arriving {
			wanted = append(wanted, record)
		}
	}

	routes := map[string]*volumepb.Mount{}
	for _, route := range assignment.Routes {
		routes[route.VolumeId] = route
		if v := h.volume(route.VolumeId); v != nil && route.Epoch > v.header.identity().GetEpoch() {
			v.supersede()
		}
	}
	for _, left := range assignment.Discard {
		scratch, err := h.renameToScratch(h.leftoverPath(left.VolumeId, left.Epoch))
		if err != nil {
			h.logger.Error("erasing what is left of a volume", "volume", left.VolumeId, "error", err)
		}
		go h.removeAll(scratch)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.routes = routes
	h.setArrivals(wanted)
}

// confirmHome renews the lease of a volume whose home the leader says this node is. It reports
// whether the node has the volume, under the record's epoch.
func (h *Home) confirmHome(record *volumepb.Volume, isLeaving bool) bool {
	if err := h.recoverLeftover(record); err != nil {
		h.logger.Error("recovering a volume's writes", "volume", record.Id, "error", err)
	}
	v := h.volume(record.Id)
	if v == nil || v.header.identity().GetEpoch() != record.Epoch {
		return false
	}
	v.fence.confirm(h.ticketAt)
	if err := v.confirm(record, isLeaving); err != nil {
		v.logger.Error("writing a volume's header", "error", err)
	}
	return true
}

// setArrivals has the node fetch just these volumes. The caller holds mu.
func (h *Home) setArrivals(wanted []*volumepb.Volume) {
	for id, a := range h.arrivals {
		if !slices.ContainsFunc(wanted, func(record *volumepb.Volume) bool { return record.Id == id }) {
			a.cancel()
		}
	}
	for _, record := range wanted {
		if a := h.arrivals[record.Id]; a != nil {
			a.update(record)
			continue
		}
		if !h.closed && ids.IsSandbox(record.Id) && !h.erased.Contains(record.Id) {
			h.arrivals[record.Id] = h.startArrival(record)
		}
	}
}

// recoverLeftover turns a leftover into the volume that the leader has put on record for it.
func (h *Home) recoverLeftover(record *volumepb.Volume) error {
	from := record.RecoveredFrom
	if from == nil || h.volume(record.Id) != nil || h.erased.Contains(record.Id) {
		return nil
	}
	dir := h.leftoverPath(from.VolumeId, from.Epoch)
	old, err := readHeader(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The record has the leftover's epoch, so that is still reported if the agent ends before the rename.
	header := &volumepb.Header{LimitBytes: old.LimitBytes, Volume: identityOf(record), ChangedInBoot: h.bootID}
	if err := errors.Join(os.RemoveAll(filepath.Join(dir, locksDir)), writeHeader(dir, header)); err != nil {
		return err
	}
	if err := h.rename(dir, h.path(record.Id)); err != nil {
		return err
	}
	h.mu.Lock()
	delete(h.leftovers, dir)
	h.mu.Unlock()
	return h.load(record.Id)
}

// report is called with dirMu held.
func (h *Home) report(assignment *volumepb.Assignment) *volumepb.Report {
	assigned := map[string]bool{}
	for _, record := range assignment.Homes {
		assigned[record.Id] = true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	report := &volumepb.Report{Ticket: h.ticket, AddedBytes: h.target.added.Swap(0)}
	for id, v := range h.volumes {
		status := v.status(id)
		if !assigned[id] {
			status.Volume = v.header.identity()
		}
		report.Statuses = append(report.Statuses, status)
	}
	for id, err := range h.unreadable {
		status := &volumepb.Status{VolumeId: id, State: volumepb.Status_STATE_UNREADABLE, Problem: describeProblem(err)}
		report.Statuses = append(report.Statuses, status)
	}
	for _, a := range h.arrivals {
		report.Statuses = append(report.Statuses, a.status())
	}
	for _, left := range h.leftovers {
		report.Leftovers = append(report.Leftovers, left)
	}
	return report
}
