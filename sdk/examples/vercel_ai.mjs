// A model runs Python in a sandbox, as a tool of the Vercel AI SDK.
//
// npm install ai @ai-sdk/anthropic @e2b/code-interpreter zod
// ANTHROPIC_API_KEY=... node vercel_ai.mjs
import { anthropic } from '@ai-sdk/anthropic'
import { Sandbox } from '@e2b/code-interpreter'
import { generateText, isStepCount, tool } from 'ai'
import { z } from 'zod'

if (!process.env.E2B_API_URL || !process.env.E2B_SANDBOX_URL) {
  throw new Error("Source Skerry's env file first, or this would call E2B's hosts.")
}

const sandbox = await Sandbox.create({ allowInternetAccess: false })
try {
  const { text } = await generateText({
    model: anthropic('claude-sonnet-5-6'),
    prompt: 'What is the sum of the primes below a million?',
    stopWhen: isStepCount(10),
    tools: {
      run_python: tool({
        description: 'Runs Python and returns its output. Variables last from one call to the next.',
        inputSchema: z.object({ code: z.string() }),
        execute: async ({ code }) => {
          const { text, logs, error } = await sandbox.runCode(code)
          return { text, ...logs, error }
        },
      }),
    },
  })
  console.log(text)
} finally {
  await sandbox.kill()
}
