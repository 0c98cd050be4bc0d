// Builds the JSON lines that clients read. All are ASCII.
'use strict'
const { inspect, types } = require('util')
const { Cell } = require('./cell.js')

const MAX_MESSAGE_BYTES = 32 << 20 // matches maxMessageBytes in channel.go
const MAX_ERROR_CHARS = 256 << 10

function encode(value) {
  return JSON.stringify(value).replace(/[^\0-\x7f]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

function clip(text) {
  if (text.length <= MAX_ERROR_CHARS) return text
  const half = MAX_ERROR_CHARS / 2
  return `${text.slice(0, half)}\n[${text.length - 2 * half} characters left out]\n${text.slice(-half)}`
}

exports.resultLine = (text) => {
  const line = text.length < MAX_MESSAGE_BYTES && encode({ type: 'result', is_main_result: true, text })
  if (line && line.length <= MAX_MESSAGE_BYTES - 'line \n'.length) return line
  const message = `the result is over the limit of ${MAX_MESSAGE_BYTES >> 20} MiB; write it to a file and download that`
  return errorLine({ name: 'ResultTooLarge', message })
}

// describe takes anything that can be thrown, whose own code may throw again.
function describe(thrown) {
  try {
    const isErrorLike = typeof thrown?.name === 'string' && typeof thrown.message === 'string'
    let name = isErrorLike ? thrown.name : 'Error'
    const value = isErrorLike ? thrown.message : typeof thrown === 'string' ? thrown : inspect(thrown)
    if (!types.isNativeError(thrown)) return { name, value, traceback: `${name}: ${value}\n` }
    if (name === 'Error') name = thrown.constructor?.name || name // few subclasses set their name
    return { name, value, traceback: tidy(clip(inspect(thrown))) }
  } catch {
    return { name: 'Error', value: '<the error could not be formatted>', traceback: 'Error\n' }
  }
}

// tidy leaves out the frames that only ran the cell, and shows the line at fault.
function tidy(trace) {
  let first
  trace = trace
    .replace(/\n +at (.*\()?(async )?(skerry:|node:internal\/|node:vm:).*?( \{)?$/gm, '$4')
    .replace(/\bcell-(\d+)\.[jt]s:(\d+):(\d+)/g, (frame, count, line, column) => {
      const place = Cell.locate(Number(count), Number(line), Number(column))
      first ??= place
      return place?.name ?? frame
    })
  return first ? `${first.name}\n    ${first.text.trim().slice(0, 500)}\n${trace}\n` : `${trace}\n`
}

function errorLine(thrown) {
  const { name, value, traceback } = describe(thrown)
  return encode({ type: 'error', name: clip(name), value: clip(value), traceback: clip(traceback) })
}

exports.errorLine = errorLine
exports.formatError = (thrown) => describe(thrown).traceback
