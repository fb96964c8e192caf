// The simulator's report. Runs stand side by side, on the same scales. `figures.rs` gives the data.

import { address, link } from './address.js';
import { chart } from './chart.js';
import { h, patch } from './dom.js';
import { amount, count, counted, duration, parse, resourceName, resourcesOf } from './format.js';
import { list, pageOf, pager, table } from './list.js';
import { badge, card, empty, name, note, notice, resourceMenu, search } from './parts.js';

const QUEUES_PER_PAGE = 12;

const report = parse(document.getElementById('figures').textContent);
const { runs } = report;
const isComparison = runs.length > 1;
const allResources = resourcesOf(...runs.map((run) => run.allocated));
const longestRun = Math.max(...runs.map((run) => run.seconds));
const idle = { means: runs[0].preemptions.map(() => 0), peaks: runs[0].preemptions.map(() => 0) };

const greatest = (values) => Math.max(0, ...values);
const average = (values) => values.reduce((sum, value) => sum + value) / values.length;

/** Jobs that never ran have no wait, so a broken queue file would otherwise win. */
function unfinishedWarning(run) {
  const [{ first, reason }] = run.unfinished.toSorted((a, b) => b.jobs - a.jobs);
  return notice('bad', h('b', null, name(run.label), `: ${count(run.unfinishedJobs)} of ${counted(run.jobs, 'job')} never ran to the end, and the waits leave them out. `),
    'One is ', name(first[0]), `: ${reason}`);
}

function summaryTable() {
  const unitOf = (heading) => ({ ms: 0.001, s: 1 })[heading.match(/\((m?s)\)$/)?.[1]];
  const text = (heading, cell) => {
    if (cell === '') return '–';
    return unitOf(heading) ? duration(cell * unitOf(heading)) : count(Number(cell));
  };
  const column = (run, index) => ({ title: run.label, kind: 'number', cell: ([heading, cells]) => text(heading, cells[index]) });
  const rows = [['Mean wait of a job (s)', runs.map((run) => run.meanWait ?? '')], ...report.summary];
  return table([{ title: 'Measure', cell: ([heading]) => heading.replace(/ \(m?s\)$/, '') }, ...runs.map(column)], rows);
}

/** One chart for each run, under these names. `linesOf` gives a run's lines, with one value for each slice. */
function sideBySide(names, resource, linesOf) {
  const all = runs.map(linesOf);
  const top = greatest(all.flat().map((line) => greatest(line.values)));
  const charts = runs.map((run, index) => {
    const slices = run.preemptions.length;
    const times = Array.from({ length: slices + 1 }, (_, slice) => (slice * run.seconds) / slices);
    const lines = all[index].map((line) => ({ ...line, values: [...line.values, line.values.at(-1)] }));
    const [first, ...rest] = isComparison ? [...names, run.label] : names;
    return chart([name(first), rest.map((it) => h('span.quiet', null, ' · ', name(it)))], { resource, times, lines, top, end: longestRun });
  });
  return isComparison ? h('div.charts', null, charts) : charts;
}

/** `limit` is drawn as a dashed line. */
function levelLines(resource, { means, peaks } = idle, [label, limit] = []) {
  const text = (value) => amount(resource, resource === 'vcore' ? Math.round(value / 10) * 10 : Number(value.toFixed(2)));
  return [
    { label: 'peak', kind: 'promised', values: peaks, summary: amount(resource, greatest(peaks)) },
    { label: 'mean', kind: 'used', values: means, summary: text(average(means)) },
    ...(limit > 0 ? [{ label, kind: 'mark', values: peaks.map(() => limit), summary: amount(resource, limit) }] : []),
  ];
}

const chartGrid = (...charts) => h(isComparison ? 'div.stack' : 'div.charts', null, charts);

const useCharts = () => chartGrid(
  allResources.map((resource) => sideBySide([resourceName(resource)], resource,
    (run) => levelLines(resource, run.allocated[resource], ['capacity', run.capacity[resource]]))),
  sideBySide(['pods waiting'], '', (run) => levelLines('', run.waiting)));

const queuesOfRun = new Map(runs.map((run) => [run, new Map(run.queues.map((queue) => [queue.path, queue]))]));

/** The resource that comes nearest to its guarantee, or else to all of the cluster. */
function tellingResource(path) {
  const candidates = runs.flatMap((run) => allResources.map((resource) => {
    const queue = queuesOfRun.get(run).get(path);
    const guarantee = queue?.guaranteed[resource] ?? 0;
    return { resource, isGuaranteed: guarantee > 0, part: average((queue?.allocated[resource] ?? idle).means) / (guarantee || run.capacity[resource]) };
  }));
  return candidates.sort((a, b) => b.isGuaranteed - a.isGuaranteed || b.part - a.part)[0]?.resource ?? 'vcore';
}

function queueCharts() {
  const paths = [...new Set(runs.flatMap((run) => run.queues.map((queue) => queue.path)))];
  const shown = pageOf([{ value: (path) => path }], paths, 'queues.', QUEUES_PER_PAGE);
  const charts = (path) => {
    const resource = address().params['queues.resource'] ?? tellingResource(path);
    return sideBySide([path, resourceName(resource)], resource, (run) => {
      const queue = queuesOfRun.get(run).get(path);
      return levelLines(resource, queue?.allocated[resource], ['guaranteed', queue?.guaranteed[resource]]);
    });
  };
  return [
    h('div.toolbar', { id: 'queues' }, search('Search the queues', 'queues.q'), resourceMenu('Nearest its guarantee', allResources, 'queues.resource'), pager(shown, 'queues.')),
    shown.total ? chartGrid(shown.items.map(charts)) : empty('No queue of this name ran anything or has a guarantee.'),
  ];
}

const textColumn = (title, field, kind) => ({ title, sort: field, kind, value: (row) => row[field], cell: (row) => (kind ? row[field] : name(row[field])) });
const numberColumn = (title, field, text = count) => ({ title, sort: `-${field}`, kind: 'number', value: (row) => row[field], cell: (row) => text(row[field]) });

/** A queue's name leads to its charts. */
const queueColumn = (field) => ({
  ...textColumn('Queue', field),
  cell: (row) => h('span', { onclick: () => document.querySelector('#queues input').focus() },
    name(row[field], link('', { ...address().params, 'queues.q': row[field], 'queues.from': '' }))),
});

const WAIT_COLUMNS = [numberColumn('Completed', 'completed'),
  ...Object.entries({ 'Mean wait': 'mean', P50: 'p50', P90: 'p90', Longest: 'longest' }).map(([title, field]) => numberColumn(title, field, duration))];

/** The rows of all runs in one list, so that those of one name stand together. */
function listOfRuns(field, prefix, [first, ...rest], none) {
  const columns = [first, isComparison && textColumn('Run', 'run'), ...rest];
  const rows = runs.flatMap((run) => run[field].map((row) => ({ ...row, run: run.label })));
  return list(columns, pageOf(columns.filter(Boolean), rows, prefix), { prefix, none });
}

function preemptionCharts() {
  const lines = (run) => [{ label: 'count', kind: 'failed', values: run.preemptions, summary: `${count(run.preemptedPods)} in all` }];
  return runs.some((run) => run.preemptedPods > 0) && sideBySide(['pods preempted'], '', lines);
}

function unfinishedList() {
  const jobs = ({ first, jobs }) => name(first.join(', ') + (jobs > first.length ? ` and ${count(jobs - first.length)} more in jobs.csv` : ''));
  return listOfRuns('unfinished', 'unfinished.', [
    queueColumn('queue'), textColumn('Class', 'class'),
    { title: 'Jobs', sort: '-jobs', value: (row) => row.jobs, cell: jobs },
    { title: 'Reason', sort: 'reason', kind: 'wide', value: (row) => `${row.state} ${row.reason}`, cell: (row) => [badge(row.state, 'bad'), ' ', row.reason] },
  ], 'Every job ran to its end.');
}

function drawReport() {
  const slices = note(`Each step is 1/${idle.means.length} of its run, with the peak and the mean in that time.`);
  const losses = runs.some((run) => run.preemptedPods > 0) && note('Run time lost to preemption counts as waiting.');
  const members = [textColumn('Member', 'name'), numberColumn('Nodes', 'nodes'), numberColumn('Jobs', 'jobs'),
    numberColumn('Use', 'used', (part) => `${(100 * part).toFixed(1)}%`), ...WAIT_COLUMNS];
  patch(document.getElementById('page'), h('div', { id: 'page' }, h('main.report', null,
    h('header', null, note('Allot simulation'), h('h1', null, name(report.title))),
    runs.filter((run) => run.unfinished.length > 0).map(unfinishedWarning),
    card('Summary', losses, h('div.summary', null, summaryTable())),
    runs[0].members.length > 0 && card('Members', null, listOfRuns('members', 'members.', members)),
    card('Use over time', slices, useCharts()),
    card('Waits by class', losses, listOfRuns('waitsByClass', 'classes.', [textColumn('Class', 'name'), ...WAIT_COLUMNS])),
    card('Each queue’s use against its guarantee', null, queueCharts()),
    card('Waits by queue', losses, listOfRuns('waitsByQueue', 'waits.', [queueColumn('name'), ...WAIT_COLUMNS])),
    card('Preemptions', null, preemptionCharts(), listOfRuns('victims', 'victims.',
      [queueColumn('queue'), textColumn('Class', 'class'), numberColumn('Pods preempted', 'pods'), numberColumn('Run time lost', 'lost', duration)])),
    card('Jobs that never ran to their end', null, unfinishedList()))));
}

addEventListener('popstate', drawReport);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', drawReport);
drawReport();
