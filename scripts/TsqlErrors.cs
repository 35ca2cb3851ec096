// For each line of input, a batch as hexadecimal UTF-8, prints one line: its first syntax error, or nothing.
using System;
using System.IO;
using System.Runtime.Remoting.Metadata.W3cXsd2001;
using System.Text;
using Microsoft.SqlServer.TransactSql.ScriptDom;

static class TsqlErrors
{
    static void Main()
    {
        var parser = new TSql130Parser(initialQuotedIdentifiers: true);
        for (string line; (line = Console.ReadLine()) != null;)
        {
            parser.Parse(new StringReader(Encoding.UTF8.GetString(SoapHexBinary.Parse(line).Value)), out var errors);
            Console.WriteLine(errors.Count == 0 ? "" : $"Line {errors[0].Line}: {errors[0].Message.Replace('\n', ' ')}");
        }
    }
}
